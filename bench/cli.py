"""Shared command-line flags, output and exit codes.

Commands import their implementation after parsing, so that `--help` imports no torch. An
`argparse.Namespace` stays in the command's module, which converts it with `cli_options`.
"""

from __future__ import annotations

import argparse
import json
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NoReturn

from bench import __version__
from bench.data.datasets import DATASETS
from bench.data.writer_rule import use_writer_rule
from bench.evaluation.registry import BACKBONE_SETS, METRICS, PRECISIONS, PROTOCOL_NAMES
from bench.generation.device_defaults import GENERATION_PRECISIONS
from bench.methods import CONTROLS, METHODS
from bench.support.bundled_model import resolve_checkpoint_path
from bench.support.distributed import join_process_group
from bench.support.encoding import use_encoding
from bench.support.errors import InputError

COMMANDS = {
    "run": "train if needed, generate, score, and save a record",
    "score": "score generated images against real images",
    "train": "train a method, or resume its training",
    "tune": "run and log one tuning trial on held-out training writers",
    "generate": "generate images of any text in any style",
    "leaderboard": "train and score every method and control, and build their table",
    "ablate": "train and score a method's variants over several seeds",
    "compare": "rank checkpoints or generated sets, and name the one to keep",
    "report": "build the papers' tables and a web page from records",
    "study": "build a user study, or analyse its responses",
    "cache": "show or clear the cache",
    "convert": "convert a dataset or another program's output to an image set",
    "illustrate": "draw DiffBrush's style interpolation or word attention",
    "sensitivity": "measure how each metric responds to image perturbations",
    "speed": "benchmark scoring and sampling against other implementations",
}
PRESET_NAMES = ("smoke", "small", "medium", "paper")
_EXAMPLES = """\
  htgbench run --method diffbrush --dataset demo --preset smoke --backbones imagenet
  htgbench score --generated fake/ --real real/
  htgbench report --results results --out tables
"""
_DEFAULT_PROTOCOL_HELP = "lines; with --preset paper, diffbrush (constant for word datasets)"
_DISTRIBUTED_COMMANDS = ("run", "score", "train", "generate", "ablate")
_COMMANDS_WITHOUT_TEXT_INPUT = ("report", "cache")

CommandOutput = tuple[Mapping[str, Any], str]
"""The JSON document that a command prints with `--json`, and the text that it prints without."""


class PartialFailureError(Exception):
    """Part of a command's work failed. `output` is printed, then the message, with exit code 1."""

    def __init__(self, message: str, output: CommandOutput) -> None:
        super().__init__(message)
        self.output = output


class CommandParser(argparse.ArgumentParser):
    """The parser of one command. `runs_networks` adds the seed, device and config flags."""

    def __init__(self, command: str, examples: str, *, runs_networks: bool = True) -> None:
        summary = COMMANDS[command]
        super().__init__(
            prog=f"htgbench {command}",
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"examples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.command = command
        if runs_networks:
            self._add_runtime_flags()
        if command not in _COMMANDS_WITHOUT_TEXT_INPUT:
            # No defaults, so that `serialize_arguments` includes a flag only if it is passed.
            self.add_argument(
                "--encoding",
                default=argparse.SUPPRESS,
                metavar="NAME",
                help="encoding of non-Unicode text files, such as cp1254; default: cp1252 if the "
                "text is Western European",
            )
            self.add_argument(
                "--writer-from",
                default=argparse.SUPPRESS,
                metavar="RULE",
                help="writers of a set that lists none: page, directory, single (one scribe), or a "
                "regular expression that finds the ID in each file's relative path; default: the "
                "directory, or the page if all pages are in one directory",
            )
        self.add_argument("--json", action="store_true", help="print the result as JSON")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def _add_runtime_flags(self) -> None:
        add = self.add_argument
        add("--seed", type=make_int_parser(0), default=0, help="random seed; default: 0")
        add("--device", help="torch device, such as cpu or cuda:1; default: a usable GPU, else cpu")
        add(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="override a config field; repeatable",
        )
        add("--config", type=parse_path, metavar="TOML", help="TOML file of config overrides")
        add(
            "--local",
            action="append",
            default=[],
            metavar="NAME=PATH",
            help="use the file at PATH instead of downloading the asset NAME; repeatable",
        )

    def add_method_flag(self, default: str, *, include_controls: bool = False) -> None:
        """Add `--method`. `default` is help text: the flag's value is None unless it is passed."""
        names = ", ".join([*METHODS, *CONTROLS] if include_controls else METHODS)
        self.add_argument("--method", help=f"{names} or package.module:Class; default: {default}")

    def add_dataset_flags(self, *, required: bool = True) -> None:
        self.add_argument(
            "--dataset",
            required=required,
            help=f"{', '.join(DATASETS)}, or the path of your own lines or pages",
        )
        self.add_data_root_flag()

    def add_data_root_flag(self) -> None:
        self.add_argument(
            "--data-root", type=parse_path, help="directory that holds your copy of the dataset"
        )

    def add_precision_flag(self) -> None:
        self.add_argument(
            "--precision",
            choices=PRECISIONS,
            help="precision of generation and scoring, not of training; default: fp32, but tf32 "
            "for generation on CUDA",
        )

    def add_evaluation_flags(self, default_metrics: str, default_protocol: str) -> None:
        """Add the flags of `get_evaluation_options`, except `--preset`. Defaults are help text."""
        add = self.add_argument
        add(
            "--metrics",
            nargs="+",
            metavar="NAME",
            help=f"any of {', '.join(METRICS)}; default: {default_metrics}",
        )
        add(
            "--protocol",
            choices=PROTOCOL_NAMES,
            help=f"preprocessing and reference sets of the metrics; default: {default_protocol}",
        )
        add(
            "--backbones",
            choices=BACKBONE_SETS,
            default="reference",
            help="feature extractor weights: the published HWD and FID weights (reference, the "
            "default) or torchvision's (imagenet)",
        )
        self.add_precision_flag()
        add(
            "--retrain",
            type=make_int_parser(0),
            nargs="?",
            const=0,
            metavar="N",
            help="also train the evaluation models that real-data baselines need, and retrain each "
            "evaluation model with N more seeds, so that intervals include seed variance",
        )

    def add_experiment_flags(
        self,
        default_metrics: str,
        default_protocol: str = _DEFAULT_PROTOCOL_HELP,
        *,
        accepts_checkpoints: bool = True,
    ) -> None:
        """Add the flags of `get_run_options`, except the dataset flags and `--preset`."""
        self.add_evaluation_flags(default_metrics, default_protocol)
        add = self.add_argument
        add(
            "--results",
            type=parse_path,
            default=Path("results"),
            help="directory for records, checkpoints and generated images; default: results",
        )
        add(
            "--generation-precision",
            choices=GENERATION_PRECISIONS,
            default=argparse.SUPPRESS,
            help="precision of generation alone; default: --precision if it is passed, else tf32 "
            "on CUDA, else fp32",
        )
        add("--dry-run", action="store_true", help="print the planned work, and write nothing")
        if accepts_checkpoints:
            add(
                "--different-writers",
                action="store_true",
                help="declare that test writers whose IDs match a checkpoint's training writers, "
                "from another dataset, are different people",
            )

    def run(
        self, execute: Callable[[argparse.Namespace], CommandOutput], argv: Sequence[str] | None
    ) -> int:
        """Parse `argv`, call `execute`, print its output on rank 0, and return the exit code.

        `execute` also receives the process's `DistributedContext`, as `args.distributed`.
        The exit code is 1 for a partial failure, 2 for invalid input or an I/O error, and 130 for
        an interrupt.
        """
        logger, handler = logging.getLogger("htgbench"), logging.StreamHandler()
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            args = self.parse_args(argv)
            with (
                use_encoding(vars(args).get("encoding")),
                use_writer_rule(vars(args).get("writer_from")),
                join_process_group() as args.distributed,
            ):
                if args.distributed.world_size > 1:
                    self._check_distributed_launch(args)
                if args.distributed.rank:
                    logger.setLevel(logging.ERROR)
                output = execute(args)
        except PartialFailureError as error:
            _print_output(error.output, as_json=args.json)
            print(f"error: {error}", file=sys.stderr)
            return 1
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
        except OSError as error:
            hint = "Check the path, its permissions and the free space."
            print(f"error: {error}. {hint}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
            return 130
        finally:
            logger.removeHandler(handler)
        if args.distributed.rank == 0:
            _print_output(output, as_json=args.json)
        return 0

    def _check_distributed_launch(self, args: argparse.Namespace) -> None:
        if self.command not in _DISTRIBUTED_COMMANDS:
            raise InputError(f"{self.prog} runs in a single process. Run it without torchrun.")
        if ":" in (args.device or ""):
            raise InputError(
                f"--device={args.device} has a device index, but under torchrun each rank selects "
                "its own GPU. Remove the index."
            )


def _print_output(output: CommandOutput, *, as_json: bool) -> None:
    document, text = output
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if as_json:
        text = json.dumps(document, indent=1, default=str, allow_nan=False)
    print(text, flush=True)


def parse_path(text: str) -> Path:
    return Path(text).expanduser()


def parse_checkpoint_path(text: str) -> Path:
    return resolve_checkpoint_path(parse_path(text))


def make_int_parser(minimum: int) -> Callable[[str], int]:
    """Return an argparse `type` that accepts integers in [`minimum`, 2**32)."""

    def parse_int(text: str) -> int:
        if not text.isdecimal() or not minimum <= int(text) < 2**32:
            message = f"expected an integer from {minimum} to {2**32 - 1}, got {text!r}"
            raise argparse.ArgumentTypeError(message)
        return int(text)

    return parse_int


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `htgbench` command that `argv` names, and return its exit code."""
    command_list = "".join(f"  {name:13}{summary}\n" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="htgbench",
        description="The benchmark for styled handwriting generation.",
        epilog=f"commands:\n{command_list}\nexamples:\n{_EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="a command below")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="see htgbench COMMAND --help")
    args = parser.parse_args(argv)
    return import_module(f"bench.{args.command}").main(args.arguments)
