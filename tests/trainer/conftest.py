import pytest

from tests.trainer import factories


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return factories.write_shards(tmp_path_factory.mktemp("shards"))


@pytest.fixture(scope="session")
def job_dir(shards, tmp_path_factory):
    """A glimpse model that has memorized the toy pairs. Tests that modify it must use a copy."""
    directory = tmp_path_factory.mktemp("job")
    factories.train(shards, directory, 150, "dropout=0", "layers=2", "batch_size=64")
    return directory
