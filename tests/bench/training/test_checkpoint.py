import json

import pytest
import torch
from safetensors.torch import save_file

from bench.support.errors import CorruptFileError, InputError
from bench.training.checkpoint import Checkpoint
from bench.training.checkpoint_header import read_header
from tests.bench.training.jobs import create_job


@pytest.fixture
def open_with_header(trained_checkpoint, tmp_path):
    """Return a function that opens a checkpoint whose header has the given fields replaced."""

    def open_checkpoint(**fields):
        path = tmp_path / "edited.safetensors"
        header = read_header(trained_checkpoint.checkpoint.path) | fields
        save_file({"weight": torch.zeros(1)}, path, header)
        return Checkpoint.open(path)

    return open_checkpoint


def test_header_stores_method_config_and_alphabet(training_job, trained_checkpoint):
    saved = trained_checkpoint.checkpoint
    header, opened = read_header(saved.path), Checkpoint.open(saved.path)
    assert (header["method"], header["alphabet"]) == ("diffbrush", training_job.train_set.alphabet)
    assert json.loads(header["config"])["height"] == 32
    assert opened.config == training_job.model_config.disable_spans()  # The lines are short.
    assert (opened.data_summary, opened.training_sets) == (saved.data_summary, saved.training_sets)


def test_newer_format_version_is_rejected(open_with_header):
    with pytest.raises(InputError, match="newer htgbench"):
        open_with_header(version="99")


def test_config_is_loaded_by_exact_key(open_with_header):
    assert open_with_header(config='{"critics": {"ctc": true}}').config.critics.ctc
    with pytest.raises(InputError, match="no setting 'ctc'"):  # a valid suffix for --set
        open_with_header(config='{"ctc": true}')


def test_missing_config_key_gets_the_value_of_the_paper_preset(open_with_header):
    checkpoint = open_with_header(config="{}")
    assert checkpoint.config == checkpoint.method.presets["paper"]


def test_invalid_config_value_is_rejected(open_with_header):
    with pytest.raises(InputError, match="height cannot be -1"):
        open_with_header(config='{"height": -1}')


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("config", "[]"),
        ("data", '{"writers": 4}'),
        ("recipe", '{"accumulation": "many"}'),
        ("step", "last"),
        ("training_sets", "[1]"),
        ("training_sets", '[{"dataset":null,"digest":"","writers":[],"perceptual_hashes":"AAAA"}]'),
    ],
)
def test_header_field_of_wrong_type_is_reported_as_corrupt(open_with_header, field, value):
    with pytest.raises(CorruptFileError, match=r"edited\.safetensors is corrupt"):
        open_with_header(**{field: value})


def test_omitted_added_field_keeps_its_default_where_the_paper_preset_differs(train_set, tmp_path):
    job = create_job("higan-plus", train_set)
    assert job.model_config.patch_subset_size != job.method.presets["paper"].patch_subset_size
    header = job.method_name, job.preset, job.model_config, job.data_summary
    saved = Checkpoint(*header, step=0, path=tmp_path / "a.safetensors", weights={})
    assert Checkpoint.from_header(saved.to_header(), saved.path).config == job.model_config
