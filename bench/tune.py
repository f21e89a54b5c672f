"""`python -m bench.tune`: run and log one tuning trial on held-out training writers."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from bench import cli, cli_options
from bench.methods import DEFAULT_METHOD

_EXAMPLES = """\
  htgbench tune --method vatr --dataset demo-words --backbones imagenet --set steps=1000
  htgbench tune --method diffbrush --dataset lines.csv --hold-out 20 --set learning_rate=0.003
"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("tune", _EXAMPLES)
    add = parser.add_argument
    parser.add_method_flag(default=DEFAULT_METHOD)
    parser.add_dataset_flags()
    add("--preset", choices=cli.PRESET_NAMES, help="model and evaluation config; default: small")
    add(
        "--hold-out",
        type=cli.make_int_parser(3),
        metavar="N",
        help="number of training writers to exclude from training and to score on, as for "
        "`train`; default: a fifth of them",
    )
    parser.add_experiment_flags(
        "hwd, read_cer and writer_acc", default_protocol="lines", accepts_checkpoints=False
    )
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    from bench.experiments.tuning.trial import Trial
    from bench.experiments.tuning.trial_log import format_trials
    from bench.support.logging import logger

    trial = Trial(cli_options.get_run_options(args), args.method, args.hold_out)
    spec, log = trial.spec, trial.log
    logger.info(f"The trial scores {trial.holdout_count} held-out training writers.")
    logger.info(spec.format_summary())
    for metric, reason in spec.skipped.items():
        logger.warning(f"Skipped {metric}: {reason}.")
    if args.dry_run:
        return cli_options.describe_run(spec)
    result = trial.run()
    row, record = result.row, result.record
    rows, config_path = log.read_rows(row["method"]), log.get_config_path(row)
    lines = [format_trials(rows, row), ""]
    lines += [f"Warning: {warning}" for warning in (record["warnings"] if record else ())]
    lines.append(f"Trial {row['trial']} of {row['method']} {row['status']}. The log is {log.path}")
    lines.append(f"Its settings, for --config, are in {config_path}")
    if record:
        lines.append(f"Its samples.png and losses.png are in {record['record']['path'].parent}")
    return {
        "trial": row,
        "trials": rows,
        "log": {"path": log.path},
        "config": {"path": config_path},
        "record": record,
    }, "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
