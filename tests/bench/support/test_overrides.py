from dataclasses import dataclass, replace

import pytest

from bench.cli import PRESET_NAMES
from bench.config import PRESETS, RunConfig
from bench.evaluation.protocols import PROTOCOLS
from bench.evaluation.registry import PROTOCOL_NAMES
from bench.methods import get_method
from bench.support.errors import InputError
from bench.support.overrides import apply_overrides, read_overrides, replace_by_key
from bench.training.checkpoint import Checkpoint

PAPER_CONFIG = RunConfig.from_preset(get_method("diffbrush"), "paper")


def test_suffix_keys_are_expanded_and_flags_override_the_file(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text("guidance = 3\nsteps = 1\n[recogniser]\nsteps = 7\n")
    flags = ["steps=1e3", "vae=none", "unet.channels = 64", "muon=True", "network.blocks=[1,1,1]"]
    settings = apply_overrides(PAPER_CONFIG, read_overrides(path, flags))
    model, recogniser = settings.model, settings.evaluation.recogniser
    assert (model.guidance, model.steps, model.vae, model.muon) == (3, 1000, None, True)
    assert (model.unet.channels, recogniser.steps, recogniser.network.blocks) == (64, 7, (1, 1, 1))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("guidanse=1", "Did you mean 'guidance'"),
        ("unet.chanels=1", "Did you mean 'unet.channels'"),
        ("recogniser.stepz=1", "Did you mean 'recogniser.steps'"),
        ("steps=1e300", "a non-negative integer"),
        ("channels=8", "ambiguous"),
        ("steps", "KEY=VALUE"),
        ("steps=many", "a non-negative integer"),
        ("steps=1.5", "a non-negative integer"),
        ("learning_rate=-1", "a non-negative number"),
        ("guidance=nan", "a non-negative number"),
        ("schedule=square", "linear or cosine"),
        ("sampling_ratio=2", "at most 1"),
        ("checkpoint_every=0", "above 0"),
        ("unet.channels=50", "multiple of heads"),
    ],
)
def test_invalid_override_error_names_the_cause(flag, message):
    with pytest.raises(InputError, match=message):
        apply_overrides(PAPER_CONFIG, read_overrides(None, [flag]))


def test_help_lists_the_existing_presets_and_protocols():
    assert (tuple(PRESETS), tuple(PROTOCOLS)) == (PRESET_NAMES, PROTOCOL_NAMES)


@pytest.mark.parametrize("value", ["Models/Vae", "Vae", "True/False", "My Models/Été", "VAE/x"])
def test_string_value_keeps_its_case(tmp_path, trained_checkpoint, value):
    config_file = tmp_path / "config.toml"
    config_file.write_text(f'vae = "{value}"', encoding="utf-8")
    assert apply_overrides(PAPER_CONFIG, read_overrides(config_file, [])).model.vae == value
    for assignment in (f'vae="{value}"', f"vae='{value}'", f"vae={value}"):
        assert apply_overrides(PAPER_CONFIG, read_overrides(None, [assignment])).model.vae == value
    config = replace(trained_checkpoint.checkpoint.config, vae=value)
    replace(
        trained_checkpoint.checkpoint, path=tmp_path / "model.safetensors", config=config
    ).save()
    assert Checkpoint.open(tmp_path / "model.safetensors").config.vae == value


def test_booleans_parse_in_toml_and_python_spelling():
    overrides = read_overrides(None, ["a=true", "b=True", "c=False", 'd="True"', 'e=["Ab"]'])
    assert overrides == {"a": True, "b": True, "c": False, "d": "True", "e": ["Ab"]}


def test_replace_by_key_accepts_only_complete_keys():
    assert replace_by_key(PAPER_CONFIG, {"model.guidance": 3}).model.guidance == 3
    with pytest.raises(InputError, match="There is no setting 'guidance'"):
        replace_by_key(PAPER_CONFIG, {"guidance": 3})


def test_override_reaches_an_entry_of_a_dict_field():
    @dataclass(frozen=True)
    class PluginConfig:
        loss_weights: dict

    config = PluginConfig({"l1": 1.0, "style": {"gram": 0.5}})
    updated = apply_overrides(config, {"gram": 2})
    assert updated.loss_weights == {"l1": 1.0, "style": {"gram": 2.0}}
    assert config.loss_weights["style"] == {"gram": 0.5}
    with pytest.raises(InputError, match=r"loss_weights\.l1 cannot be 'high'"):
        apply_overrides(config, {"l1": "high"})
