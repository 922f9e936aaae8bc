"""Writes an export in any format. `schemas.formats.export` describes the layout of a SavedModel."""

import copy
import os
import tempfile
from collections.abc import Callable, Sequence

import tensorflow as tf

from schemas.formats import export, model_card, versioned
from schemas.formats.export import CARD_FILE, GRAPH_FILE, METADATA_FILE, ExportMetadata
from schemas.support import storage
from schemas.support.errors import UserError, convert_file_errors
from schemas.support.publishing import publish_directory
from schemas.support.tensorflow_errors import convert_tensorflow_errors
from trainer.decoding.methods import METHODS
from trainer.exporting import gguf, huggingface, peft
from trainer.exporting.exportable_model import ExportableModel
from trainer.exporting.settings import ExportSettings
from trainer.exporting.warmup import WARMUP_FILE, write_warmup_requests
from trainer.inference.loaded_export import LoadedExport
from trainer.inference.signatures import ServingSignatures
from trainer.jobs.source import ModelSource

_CONVERTERS = {"huggingface": huggingface.export_model, "peft": peft.export_model, "gguf": gguf.export_model}


def export_model(
    output: str,
    settings: ExportSettings,
    metadata: ExportMetadata,
    backend: ServingSignatures | LoadedExport,
    source: ModelSource | None,
) -> str:
    """Returns the path of the export. The last three arguments are the fields of a `Model`."""
    with convert_file_errors(output):
        if isinstance(backend, LoadedExport):
            return _copy_saved_model(output, settings, backend)
        if settings.format == "savedmodel":
            return _write_saved_model(output, settings.methods, metadata, backend)
        assert source
        model = ExportableModel(source, backend.context.model.network, metadata)
        return _CONVERTERS[settings.format](output, model, settings.dtype)


def _copy_saved_model(directory: str, settings: ExportSettings, loaded_export: LoadedExport) -> str:
    if settings.format != "savedmodel":
        raise UserError(f"a SavedModel cannot be converted to {settings.format}: load its job directory instead")
    if settings.methods and set(settings.methods) != METHODS.keys() & loaded_export.signatures.keys():
        raise UserError("--methods cannot remove methods from an export: load its job directory instead")
    return _publish_version(directory, loaded_export.metadata, loaded_export.save)


def _write_saved_model(
    directory: str, selected_methods: Sequence[str], metadata: ExportMetadata, backend: ServingSignatures
) -> str:
    context = backend.context
    methods = [name for name in METHODS if name in (selected_methods or backend.signatures)]
    uses_pool = any(METHODS[name].uses_random_prompts for name in methods)
    metadata = copy.replace(metadata, random_prompts=len(context.random_prompt_ids) if uses_pool else 0)
    backend = ServingSignatures(context, metadata, methods)
    # Each signature that is warmed up delays TF Serving's start, so the methods that nobody selected are omitted.
    warmup_methods = methods if selected_methods else methods[:1]
    input_specs = {
        name: signature.input_signature  # type: ignore[attr-defined]
        for name, signature in backend.signatures.items()
        if name.removesuffix("_with_settings") in warmup_methods or name.startswith("score")
    }
    input_specs[tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY] = input_specs[methods[0]]

    def save(version_directory: str) -> None:
        backend.save(version_directory)
        write_warmup_requests(version_directory, input_specs, context.config.get_graph_settings())

    return _publish_version(directory, metadata, save)


def _publish_version(directory: str, metadata: ExportMetadata, save: Callable[[str], None]) -> str:
    """Publishes the next version of the export, which `save` writes to a local directory, and returns its path."""
    with publish_directory(directory, success_file=GRAPH_FILE) as output, convert_tensorflow_errors():
        if storage.exists(output.get_path(GRAPH_FILE)):
            raise UserError(f"{directory} is one version of an export: specify its parent directory")
        output.begin()
        with tempfile.TemporaryDirectory(
            dir=output.staging_directory if storage.is_local(directory) else None
        ) as temp_directory:
            os.mkdir(version_directory := os.path.join(temp_directory, "version"))
            save(version_directory)
            file_sizes = export.get_file_sizes(version_directory)
            file_sizes.pop(WARMUP_FILE, None)  # Users can replace it, so `LoadedExport.open` must not check it.
            metadata = copy.replace(metadata, format_version=export.FORMAT_VERSION, files=file_sizes)
            storage.write_bytes(storage.join(version_directory, METADATA_FILE), versioned.encode_json(metadata))
            storage.write_bytes(
                storage.join(version_directory, CARD_FILE), model_card.render_markdown(metadata).encode()
            )
            version = str(max(export.list_versions(output.path), default=0) + 1)
            output.commit_subdirectory(version, version_directory)
    return storage.join(directory, version)
