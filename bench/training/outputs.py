"""The files of a training directory: the resumable state, the loss log and the checkpoints."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import pandas as pd

from bench.support.errors import InputError
from bench.support.files import write_atomically, write_text
from bench.training.checkpoint import CHECKPOINT_FILENAME, Checkpoint, get_step_filename
from bench.training.trainer import TrainingHistory

LOG_FILENAME = "log.csv"
STATE_FILENAME = "state.pt"
UNKNOWN_PRECISION = "unknown"


def prepare_state(directory: Path, shared_paths: Iterable[Path]) -> None:
    """If `directory` has no state yet, copy the last of `shared_paths` that exists into it."""
    if (directory / STATE_FILENAME).exists():
        return
    if (directory / CHECKPOINT_FILENAME).exists():
        raise InputError(
            f"{directory} has no {STATE_FILENAME}, so training would restart and overwrite its "
            "checkpoints. Pass it as --checkpoint, or move it."
        )
    if existing_paths := [path for path in shared_paths if path.exists()]:
        copy_atomically(existing_paths[-1], directory / STATE_FILENAME)


def copy_atomically(source: Path, target: Path) -> None:
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)


def apply_history(checkpoint: Checkpoint, history: TrainingHistory) -> Checkpoint:
    """Return a copy of `checkpoint` with the current step and precision, and no cached digest."""
    is_known = UNKNOWN_PRECISION not in history.precisions
    precision = "+".join(history.precisions) if is_known else None
    return replace(checkpoint, step=history.total_steps, training_precision=precision)


def save_files(checkpoint: Checkpoint, history: TrainingHistory) -> None:
    """Write the loss log, this step's checkpoint file and the latest checkpoint file."""
    log_csv = pd.DataFrame(history.log).to_csv(index=False, float_format="%.5g")
    write_text(checkpoint.path.with_name(LOG_FILENAME), log_csv)
    step_path = checkpoint.path.with_name(get_step_filename(history.total_steps))
    replace(apply_history(checkpoint, history), path=step_path).save()
    copy_atomically(step_path, checkpoint.path.with_name(CHECKPOINT_FILENAME))


def update_stale_files(checkpoint: Checkpoint, history: TrainingHistory) -> None:
    """Rewrite the log and checkpoints if they are stale, as after an interrupted save."""
    has_outputs = checkpoint.path.exists() and checkpoint.path.with_name(LOG_FILENAME).exists()
    stored = has_outputs and Checkpoint.open(checkpoint.path, checkpoint.method_name)
    # Comparing `training_sets` also upgrades a header of htgbench 0.1.0.
    get_fields = attrgetter("step", "digest", "training_sets")
    if not stored or get_fields(stored) != get_fields(apply_history(checkpoint, history)):
        save_files(checkpoint, history)
