"""Dry runs against fakes of Dataflow and Cloud Storage. No test calls the real services."""

import shutil

import pytest

from pipelines import glimpse_shards
from schemas.support.errors import UserError
from tests.pipelines.runtime import test_dataflow as cloud
from tests.pipelines.shards.corpus import generate_pairs, read_manifest, read_records, write_pairs, write_tree_inputs

pytestmark = pytest.mark.integration

FLAGS = [*cloud.FLAGS, "--output=gs://example-bucket/shards"]
on_submission = cloud.on_submission
bucket = cloud.bucket


def test_staged_package_writes_the_same_shards_outside_the_checkout(shard_run, tmp_path, bucket, on_submission):
    def simulate_worker(graph, packages):
        site_directory, requirements = cloud.unpack_worker_package(packages, tmp_path / "staged")
        modules = cloud.run_as_worker(graph, site_directory, bucket, tmp_path)
        assert "tensorflow_transform" not in modules
        assert cloud.find_imported_distributions(cloud.get_project_module_paths(modules)) - requirements == {
            "tensorflow-transform"
        }

    for index, directory in enumerate(shard_run.inputs):
        shutil.copytree(directory, bucket / f"in{index}")
    on_submission(simulate_worker)
    glimpse_shards.main(
        ["--input", *(f"gs://example-bucket/in{index}" for index in range(3)), *shard_run.flags, *FLAGS]
    )

    actual, expected = read_manifest(bucket / "shards"), read_manifest(shard_run.directory)
    assert (actual.fingerprint, actual.counts, actual.drops) == (expected.fingerprint, expected.counts, expected.drops)
    assert not [path for path in (bucket / "t").rglob("*") if path.is_file()]


def test_staged_package_writes_the_same_trees(tmp_path, bucket, on_submission):
    def simulate_worker(graph, packages):
        site_directory, _ = cloud.unpack_worker_package(packages, tmp_path / "staged")
        cloud.run_as_worker(graph, site_directory, bucket, tmp_path)

    model, pairs = write_tree_inputs(tmp_path)
    glimpse_shards.main(["--input", pairs, "--pretrained", model, "--output", str(tmp_path / "local")])
    shutil.copytree(pairs, bucket / "pairs")
    on_submission(simulate_worker)
    glimpse_shards.main(["--input=gs://example-bucket/pairs", "--pretrained", model, *FLAGS])

    actual, expected = read_manifest(bucket / "shards"), read_manifest(tmp_path / "local")
    assert 0 < expected.counts["train"].trees < expected.counts["train"].pairs
    assert (actual.fingerprint, actual.counts) == (expected.fingerprint, expected.counts)
    assert read_records(bucket / "shards", "trees", "train") == read_records(tmp_path / "local", "trees", "train")


def test_graph_size_is_independent_of_the_file_count(bucket, on_submission):
    graph_sizes = []
    on_submission(lambda graph, _: graph_sizes.append(graph.ByteSize()))
    for name, file_count in [("small", 1), ("large", 200)]:
        write_pairs(bucket / name, files_per_split=file_count, train=[("Tea?", "Yes.")] * 200)
        glimpse_shards.main([f"--input=gs://example-bucket/{name}*", "--unit=char", *FLAGS])
    assert graph_sizes[1] == pytest.approx(graph_sizes[0], abs=300)


def test_local_input_is_rejected(tmp_path, bucket):
    with pytest.raises(UserError, match=r"--input .* is on this machine"):
        glimpse_shards.main(["--input", write_pairs(tmp_path / "pairs", train=generate_pairs(5, "a")), *FLAGS])
