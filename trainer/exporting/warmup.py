"""Writes the requests that TF Serving runs before it serves a SavedModel.

TensorFlow optimizes a signature's graph on its first call, which could otherwise exceed TF Serving's REST timeout.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"


def write_warmup_requests(
    version_directory: str, input_specs: Mapping[str, Sequence[tf.TensorSpec]], settings: Mapping[str, Any]
) -> None:
    """Writes a request of one row for each signature in `input_specs`. `settings` has the scalar inputs by name."""
    os.makedirs(os.path.dirname(path := os.path.join(version_directory, WARMUP_FILE)), exist_ok=True)
    with tf.io.TFRecordWriter(path) as writer:
        for signature_name, specs in input_specs.items():
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = signature_name
            for spec in specs:
                value = ["Hello." if spec.dtype == tf.string else 0] if spec.shape.rank else settings[spec.name]
                request.inputs[spec.name].CopyFrom(tf.make_tensor_proto(value, spec.dtype))
            writer.write(log.SerializeToString(deterministic=True))
