"""`python -m bench.speed`: benchmark scoring, sampling and training against other programs.

A *peer* is a third-party implementation of the same computation.
"""

import sys
from argparse import Namespace
from collections.abc import Sequence

from bench import cli, cli_options
from bench.evaluation.registry import BACKBONE_SETS
from bench.methods import METHODS, get_method
from bench.support.errors import InputError

_EXAMPLES = """\
  htgbench speed --dataset iam --data-root ~/iam --lines 200 --out speed
  htgbench speed --dataset iam --data-root ~/iam --out speed \\
      --hwd-peer 'python hwd.py {generated} {real}' \\
      --gs-peer 'python gs.py {generated} {real} {draws}'
"""
_PARTS = (
    "peers",
    "drift",
    "profile",
    "operators",
    "scale",
    "sampling",
    "loading",
    "methods",
    "commands",
    "readers",
    "pages",
    "api",
    "targets",
)
_WORKLOADS = ("inception", "hwd", "gs", "trocr")
_TARGETS = (*METHODS, "small", "recogniser", "sampling", "inception", "hwd")
_FULL_GS_OVERRIDES = {"gs_points": 5000, "gs_draws": 1000}
_TINY_SET_SIZE = 32
_OUTPUT_FILES = ("times.json", "table.md")


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("speed", _EXAMPLES)
    parser.add_dataset_flags()
    add = parser.add_argument

    def add_count_flag(flag: str, minimum: int, default: int | list[int], meaning: str) -> None:
        defaults = default if isinstance(default, list) else [default]
        add(
            flag,
            nargs="+" if isinstance(default, list) else None,
            type=cli.make_int_parser(minimum),
            default=default,
            help=f"{meaning}; default: {' '.join(map(str, defaults))}",
        )

    add("--parts", nargs="+", choices=_PARTS, default=["peers"], help="benchmarks; default: peers")
    add_count_flag("--lines", 4, [200, 3000], "lines in both sets together, for peers and drift")
    add_count_flag("--scale", 200, 25_000, "lines per set, for scale and targets")
    add_count_flag("--training-lines", 320, 60_000, "training set size, for loading")
    add_count_flag("--command-lines", 128, [128, 6400], "input sizes, for commands")
    add_count_flag("--set-lines", 32, [64, 1024], "input sizes, for readers and api")
    add_count_flag("--steps", 1, 60, "timed training steps, after as many for warm-up, for targets")
    add_count_flag("--batches", 1, [1, 8], "batch sizes, for sampling")
    add(
        "--pages",
        nargs="+",
        type=cli.parse_path,
        default=[],
        metavar="DIRECTORY",
        help="collections in PAGE-XML or ALTO, for pages",
    )
    add("--workloads", nargs="+", choices=_WORKLOADS, default=_WORKLOADS, help="for peers")
    add("--targets", nargs="+", choices=_TARGETS, default=_TARGETS, help="default: all")
    add(
        "--baseline",
        type=cli.parse_path,
        metavar="DIRECTORY",
        help="source of another htgbench release, whose training is timed too, for targets",
    )
    add("--tiny", action="store_true", help="run the targets on `smoke` models, as a check")
    add("--backbones", choices=BACKBONE_SETS, default="reference", help="default: reference")
    peers = {
        "hwd": "command that takes the directories {generated} and {real}",
        "gs": "command that takes {draws} and the .npy files {generated} and {real} of tiles",
        "sampler": "command that takes {weights}, the directory {styles}, {text} and {device}, and "
        "prints its sampling time in seconds",
        "pages": "command that cuts the XML files that {pages} lists, into the directory {out}",
    }
    for name, description in peers.items():
        add(f"--{name}-peer", metavar="COMMAND", help=description)
    add(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=list(METHODS),
        help="for methods; they are added to those that --out has; default: all",
    )
    add(
        "--preset",
        choices=cli.PRESET_NAMES,
        default="small",
        help="evaluation preset; default: small",
    )
    add("--out", type=cli.parse_path, required=True, help="directory for times.json and table.md")
    return parser.run(_run_benchmarks, argv)


def _run_benchmarks(args: Namespace) -> cli.CommandOutput:
    from bench.data.loading import load_dataset
    from bench.studies.speed import (
        commands,
        operators,
        profiles,
        python_api,
        readers,
        sampling,
        scoring,
        training,
    )
    from bench.studies.speed.context import BenchmarkContext
    from bench.studies.speed.peers import build_peer_commands
    from bench.studies.speed.summary import format_results
    from bench.studies.speed.targets import TargetBenchmark
    from bench.support.files import write_text
    from bench.support.output_directory import check_no_other_files, lock_output_directory

    assets = cli_options.get_assets(args)
    results_path, table_path = (args.out / name for name in _OUTPUT_FILES)
    # BenchmarkContext validates an existing times.json.
    check_no_other_files(args.out, _OUTPUT_FILES if results_path.exists() else ())
    peers = build_peer_commands(
        hwd=args.hwd_peer, gs=args.gs_peer, sampler=args.sampler_peer, pages=args.pages_peer
    )
    if ("pages" in args.parts) != bool(args.pages):
        raise InputError("The part `pages` and the flag --pages require each other. Pass both.")
    if args.baseline and not (args.baseline / "bench" / "cli.py").is_file():
        raise InputError(f"--baseline={args.baseline} has no bench/cli.py; expected a checkout.")
    for part, names in (("methods", args.methods), ("targets", args.targets)):
        for name in names if part in args.parts else ():
            if name in METHODS:
                get_method(name)  # Raises InputError if the method needs an extra that is missing.
    collections = {directory: readers.list_page_xml(directory) for directory in args.pages}
    dataset = load_dataset(args.dataset, args.data_root, assets)
    with lock_output_directory(args.out):
        context = BenchmarkContext(
            results_path,
            dataset,
            assets,
            backbones=args.backbones,
            preset=args.preset,
            overrides=_FULL_GS_OVERRIDES | cli_options.get_overrides(args),
            seed=args.seed,
            device_name=args.device,
        )
        if "peers" in args.parts:
            for count in args.lines:
                scoring.benchmark_against_peers(context, count, args.workloads, peers)
        if "drift" in args.parts:
            scoring.benchmark_precision_drift(context, min(args.lines))
        if "profile" in args.parts:
            profiles.profile_networks(context)
        if "operators" in args.parts:
            operators.benchmark_operators(context)
        if "scale" in args.parts:
            for count in (args.scale // 10, args.scale):
                context.measure_once(("scale", count), scoring.time_large_sets, context, count)
        if "sampling" in args.parts:
            for batch_size in args.batches:
                sampling.benchmark_sampling(context, batch_size, peers.get("sampler"))
        if "loading" in args.parts:
            for count in (args.training_lines // 10, args.training_lines):
                context.measure_once(("loading", count), training.time_loading, context, count)
        if "methods" in args.parts:
            for method_name in args.methods:
                training.benchmark_method(context, method_name)
        if "commands" in args.parts:
            for count in args.command_lines:
                context.measure_once(("commands", count), commands.time_commands, context, count)
        if "readers" in args.parts:
            for count in args.set_lines:
                readers.benchmark_readers(context, count)
        for directory, xml_paths in collections.items():
            readers.benchmark_cutting(context, directory, xml_paths, peers.get("pages"))
        if "api" in args.parts:
            for count in args.set_lines:
                context.measure_once(("api", count), python_api.time_python_api, context, count)
        if "targets" in args.parts:
            set_size = _TINY_SET_SIZE if args.tiny else args.scale
            benchmark = TargetBenchmark(
                context, args.baseline, peers, args.steps, set_size, args.tiny
            )
            for name in args.targets:
                benchmark.run(name)
        table = format_results(context.results)
        write_text(table_path, table)
    return context.results, table


if __name__ == "__main__":
    sys.exit(main())
