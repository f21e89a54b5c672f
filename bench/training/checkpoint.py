"""A checkpoint: a generator's weights in a safetensors file, with metadata in the header."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from bench.methods import METHODS, get_method, get_plugin_digest
from bench.methods.base import Method, Model
from bench.methods.state_dict import list_mismatches
from bench.support.assets import Assets
from bench.support.bundled_model import BUNDLED_CHECKPOINT, BUNDLED_NOTICE
from bench.support.documents import check_format_version, wrap_parse_errors
from bench.support.errors import InputError, format_truncated_list
from bench.support.files import write_atomically
from bench.support.hashing import compute_digest
from bench.support.logging import logger
from bench.support.overrides import list_differing_keys
from bench.support.weights import WRAPPER_PREFIX, compute_weights_digest, read_weights
from bench.training.checkpoint_header import FORMAT_VERSION, CheckpointMetadata, read_header
from diffbrush.core.text_order import order_text

CHECKPOINT_FILENAME = "checkpoint.safetensors"


def get_step_filename(step: int) -> str:
    return f"step-{step:07}.safetensors"


def list_step_checkpoints(directory: Path) -> list[Path]:
    """Return a training directory's checkpoint files in step order."""
    return sorted(directory.glob("step-*.safetensors"))


def _find_weights_file(directory: Path, method_name: str | None) -> Path:
    """Return a training directory's latest checkpoint, or the main file of a downloaded release."""
    path = directory / CHECKPOINT_FILENAME
    if path.exists() or method_name is None:
        return path
    return get_method(method_name).find_released_file(directory) or path


@dataclass(frozen=True, kw_only=True)
class Checkpoint(CheckpointMetadata):
    path: Path
    weights: Mapping[str, Tensor]

    @property
    def method(self) -> Method:
        return get_method(self.method_name)

    @cached_property
    def weights_digest(self) -> str:
        return compute_weights_digest(self.weights)

    @cached_property
    def digest(self) -> str:
        """A digest of everything that determines the model's output."""
        config = self.method.get_config_identity(self.config)
        plugin_digests = filter(None, [get_plugin_digest(self.method_name)])
        return compute_digest(
            self.method_name, config, self.data_summary, self.weights_digest, *plugin_digests
        )

    def summarize(self) -> dict[str, Any]:
        """Return the record's `checkpoint`."""
        return {
            "path": self.path,
            "hash": self.weights_digest,
            "step": self.step,
            "started_from": self.started_from,
            "training_key": self.training_key,
            "preprocessing_version": self.preprocessing_version,
        }

    def get_warnings(self, texts: Sequence[str]) -> Iterator[str]:
        """Yield the method's caveat, then warn about unseen characters, then about long texts."""
        if self.method.caveat:
            yield self.method.caveat
        texts = [order_text(text, self.text_order) for text in texts]
        if unseen := sorted(set().union(*texts) - set(self.data_summary.alphabet)):
            characters = format_truncated_list(map(repr, unseen), 20)
            effect = "left blank" if self.method.is_alphabet_bound else "generated zero-shot"
            yield f"The model never saw {characters} in training, so they are {effect}."
        max_length = self.data_summary.characters
        if long_count := sum(len(text) > max_length for text in texts):
            yield (
                f"{long_count:,} of {len(texts):,} texts are longer than the {max_length} "
                "characters of the model's longest training line."
            )

    def save(self) -> None:
        """Write the checkpoint to `path` atomically."""
        tensors = {key: value.contiguous() for key, value in self.weights.items()}
        # `save_file` would ignore the umask and make the file private.
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(save(tensors, self.to_header()))

    @classmethod
    def open(cls, path: Path, method_name: str | None = None) -> "Checkpoint":
        """Open a checkpoint file, a training directory's latest one, or released weights.

        `method_name` is required for released weights and for a plug-in's checkpoint.
        """
        if path == BUNDLED_CHECKPOINT:
            logger.warning(BUNDLED_NOTICE)  # The Python API shows no lower level.
        path = _find_weights_file(path, method_name) if path.is_dir() else path
        if not path.is_file():
            raise InputError(
                f"There is no checkpoint {path}. Pass the path that `train` printed, or released "
                "weights with their --method."
            )
        weights, header = read_weights(path), read_header(path)
        if "method" not in header:
            return cls._from_released_weights(path, weights, method_name)
        check_format_version(header, "checkpoint", FORMAT_VERSION, path)
        stored_name = header["method"]
        if method_name not in (None, stored_name):
            hint = "Omit --method" if stored_name in METHODS else "Pass that as --method"
            raise InputError(f"{path} is a checkpoint of {stored_name}, not {method_name}. {hint}.")
        # A file must not choose which code is imported.
        if method_name is None and stored_name not in METHODS:
            raise InputError(
                f"{path} requires the plug-in {stored_name!r}. If you trust that code, pass it as "
                "--method."
            )
        get_method(stored_name)  # An error in a plug-in's code must not be reported as corruption.
        with wrap_parse_errors(path):
            metadata = CheckpointMetadata.from_header(header, path)
        return cls(**vars(metadata), path=path, weights=weights)

    @classmethod
    def _from_released_weights(
        cls, path: Path, weights: Mapping[str, Tensor], method_name: str | None
    ) -> "Checkpoint":
        if method_name is None:
            raise InputError(f"{path} does not say which method it is for. Add --method NAME.")
        method = get_method(method_name)
        try:
            summary, converted = method.convert_released_weights(weights)
        except ValueError as error:
            raise InputError(f"{path} {error}. Check the file and --method.") from None
        weights = converted | method.read_companion_weights(path)
        config = method.presets["released"]
        return cls(method_name, "released", config, summary, step=None, path=path, weights=weights)

    @classmethod
    def open_with_methods(cls, path: Path, method_names: Collection[str]) -> "Checkpoint":
        """Open one of several checkpoints that share the `--method` values `method_names`."""
        stored_name = read_header(path).get("method")
        if stored_name is not None:
            return cls.open(path, stored_name if stored_name in method_names else None)
        candidates = [name for name in method_names if "released" in get_method(name).presets]
        if len(set(candidates)) > 1:
            raise InputError(
                f"{path} does not say which of {', '.join(candidates)} it is for. "
                "Compare one method's released weights at a time."
            )
        return cls.open(path, next(iter(candidates or method_names), None))

    def override_sampling_config(self, config: Any) -> "Checkpoint":
        """Return a copy with `config`, which may differ only in sampling and pretrained keys."""
        allowed_keys = [*self.method.sampling_keys, *self.method.pretrained_keys]
        changed_keys = list_differing_keys(self.config, config)
        if fixed_keys := [key for key in changed_keys if key not in allowed_keys]:
            raise InputError(
                f"{', '.join(fixed_keys)} cannot change once a model is trained. Keys that can "
                f"change for {self.path}: {', '.join(allowed_keys) or 'none'}."
            )
        return replace(self, config=config)

    def load_model(self, assets: Assets, device: torch.device) -> Model:
        model = self.method.build(self.config, self.data_summary, assets, device, fresh=False)
        self._load_weights(model, self.weights, hint="Check the file and --method")
        return model

    def load_for_fine_tuning(self, model: Model) -> None:
        """Load the weights into `model`, except those of individual training writers."""
        is_excluded = self.method.is_writer_specific
        weights = {key: weight for key, weight in self.weights.items() if not is_excluded(key)}
        self._load_weights(model, weights, hint="Omit --preset and settings that change the layers")

    def _load_weights(self, model: Model, weights: Mapping[str, Tensor], hint: str) -> None:
        expected = model.generator.state_dict()
        if all(key.startswith(WRAPPER_PREFIX) for key in expected):  # `read_weights` strips it.
            weights = {
                WRAPPER_PREFIX + key.removeprefix(WRAPPER_PREFIX): weight
                for key, weight in weights.items()
            }
        # Fine-tuning omits the writers' entries, and so may a released file that needs none.
        optional_weights = {
            key: weight
            for key, weight in expected.items()
            if key.endswith(".num_batches_tracked") or self.method.is_writer_specific(key)
        }
        weights = {**optional_weights, **weights}
        if mismatches := list_mismatches(weights, expected):
            raise InputError(
                f"{self.path} does not match the {self.method.title} architecture: "
                f"{format_truncated_list(mismatches, 1)}. {hint}."
            )
        model.generator.load_state_dict(weights)
