"""Test doubles for Google's services. As a script, this acts as a Dataflow worker: `fake_cloud.py ROOT GRAPH`.

It imports nothing from the project, so that the worker has only the code that the job staged.
"""

import json
import sys
from pathlib import Path
from unittest import mock

import gcsfs.core
from apache_beam.internal.gcp import auth
from apache_beam.io.gcp import gcsio
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem


def install(root, set_attribute=setattr):
    """Maps gs://bucket/name to the local file `root`/bucket/name, and disables Beam's own client and credentials."""
    file_system = DirFileSystem(str(root), LocalFileSystem(auto_mkdir=True))
    set_attribute(gcsfs.core, "GCSFileSystem", lambda **_: file_system)
    set_attribute(auth, "get_service_credentials", lambda *args, **kwargs: None)
    set_attribute(gcsio, "GcsIO", mock.MagicMock())


def run_graph(graph):
    """Runs, in this process, the pipeline graph that would have been submitted to Dataflow."""
    for environment in graph.components.environments.values():
        environment.urn = python_urns.EMBEDDED_PYTHON
        environment.ClearField("payload")
        environment.ClearField("dependencies")
    return FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))


def main(root, graph_path):
    """Runs the graph, and prints the loaded modules as JSON."""
    install(root)
    run_graph(beam_runner_api_pb2.Pipeline.FromString(Path(graph_path).read_bytes()))
    module_paths = {name: getattr(module, "__file__", None) for name, module in list(sys.modules.items())}
    print(json.dumps(module_paths, default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
