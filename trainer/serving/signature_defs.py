"""A model's signatures, in the JSON form of TF Serving's metadata response."""

from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from schemas.formats.export import GRAPH_FILE
from schemas.support import storage
from trainer.decoding.methods import METHODS
from trainer.inference.model import Model
from trainer.serving import tf_serving_api
from trainer.serving.servable import SignatureDef


def read_signature_defs(version_dir: str) -> dict[str, SignatureDef]:
    saved_model = saved_model_pb2.SavedModel.FromString(storage.read_bytes(storage.join(version_dir, GRAPH_FILE)))
    return {
        name: _convert_to_json(definition)
        for name, definition in sorted(saved_model.meta_graphs[0].signature_def.items())
        if definition.inputs  # excludes TensorFlow's initialization op
    }


def describe_untraced_signatures(model: Model) -> dict[str, SignatureDef]:
    """Omits the outputs' types and shapes, which would require tracing every method at startup."""
    functions: dict[str, Any] = {**model.signatures, "serving_default": model.signatures[model.default_method]}
    signatures: dict[str, SignatureDef] = {}
    for name, function in sorted(functions.items()):
        spec = METHODS.get(tf_serving_api.get_method_name(name, model.default_method))
        inputs = {
            tensor.name: _convert_to_json(
                meta_graph_pb2.TensorInfo(dtype=tensor.dtype.as_datatype_enum, tensor_shape=tensor.shape.as_proto())
            )
            for tensor in function.input_signature
        }
        output_names = [*spec.output_names] if spec else ["log_probability"]
        output_names += ["prompt_was_cut"] if spec or name == "score_with_details" else []
        signatures[name] = {"inputs": inputs, "outputs": {output_name: {} for output_name in output_names}}
    return signatures


def _convert_to_json(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )
