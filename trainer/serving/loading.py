"""Prepares a loaded model for serving, and runs its server."""

import copy
import socket
from collections.abc import Mapping
from pathlib import PurePath
from urllib.parse import quote

from schemas.formats.export import ExportMetadata
from schemas.support import storage
from trainer.inference.model import Model
from trainer.jobs import resolution
from trainer.models.registry import PRETRAINED_SPECS
from trainer.pages import address, web
from trainer.serving import app
from trainer.serving.servable import Servable
from trainer.serving.settings import API_KEY_VARIABLE, ServerConfig
from trainer.serving.signature_defs import describe_untraced_signatures, read_signature_defs


def serve_model(model: Model, model_name: str, config: ServerConfig, listener: socket.socket) -> None:
    """`model_name` is the directory, Hub id or alias from which `model` was loaded."""
    servable, url = _create_servable(model, model_name), address.get_url(listener)
    _warm_up_model(servable.model)
    print(f"Page:   {url}/")
    print(f"OpenAI: {url}/v1, model {servable.name}")
    print(f"API:    {url}/v1/models/{quote(servable.name)}:predict")
    if not config.effective_api_key and not address.is_loopback(listener):
        print(f"The server is open to the network without authentication. To require a key, set {API_KEY_VARIABLE}.")
    print("Ctrl-C stops the server.", flush=True)
    web.run_server(app.create_app(servable, config), listener)


def _create_servable(model: Model, model_name: str) -> Servable:
    version_dir = None if model.source else resolution.find_export(model_name)
    path = PurePath(version_dir or storage.to_absolute(model_name))
    name, version = (path.parent.name, int(path.name)) if version_dir and path.name.isdecimal() else (path.name, 1)
    signatures = read_signature_defs(version_dir) if version_dir else describe_untraced_signatures(model)
    return Servable(name, version, signatures, model, _get_generation_defaults(model.about), alias=model_name)


def _get_generation_defaults(metadata: ExportMetadata) -> Mapping[str, float]:
    if metadata.model_type:
        return PRETRAINED_SPECS[metadata.model_type].generation_defaults
    # An earlier export has no `model_type`. A model that is trained from scratch has T5's defaults.
    is_llama = metadata.takes_system and not (metadata.job and metadata.job.shards.has_system_prompts)
    return PRETRAINED_SPECS["llama" if is_llama else "t5"].generation_defaults


def _warm_up_model(model: Model) -> None:
    """TensorFlow optimizes a graph on its first call. Only the default method is warmed up, to keep startup short."""
    config = copy.replace(model.resolve_config(model.default_method, {}), max_tokens=2)
    next(model.generate_steps(model.default_method, [{"prompt": "Hello.", "seed": 0}], config))
