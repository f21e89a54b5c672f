import pytest

from bench.data.directories import read_image_set
from tests.bench.training.jobs import EXAMPLE_METHOD, create_job, run_job


@pytest.fixture(scope="session")
def train_set(tiny_dataset):
    return read_image_set(tiny_dataset / "train")


@pytest.fixture(scope="session")
def example_job(train_set):
    """A ten-step job of a tiny model, for behaviour that does not depend on the method."""
    return create_job(EXAMPLE_METHOD, train_set, checkpoint_every=1)


@pytest.fixture(scope="session")
def example_result(example_job, tmp_path_factory):
    return run_job(example_job, tmp_path_factory.mktemp("example"))
