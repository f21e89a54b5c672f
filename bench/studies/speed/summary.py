"""The contents of times.json as Markdown tables. Each `_build_*_rows` yields its header first."""

from collections.abc import Iterator

from bench.evaluation.registry import PRECISIONS, get_metric
from bench.methods import get_method
from bench.reporting.formats.markdown import format_markdown_table
from bench.studies.speed.sampling import STEPS_BY_SOLVER
from bench.studies.speed.scoring import WORKLOADS
from bench.studies.speed.targets import DIFFBRUSH_PHASES
from bench.studies.speed.timer import Result
from bench.studies.speed.training import METHOD_BATCH_SIZE

Rows = Iterator[list[str]]

_MISSING = "not measured"
_UNIT_SCALES = {"ms": 1000, "s": 1, "min": 1 / 60}
_SCORING_PARTS = {"peers", "drift", "profile", "scale"}
_BACKBONE_TITLES = {"inception": "Inception", "style": "VGG16", "trocr": "TrOCR"}


def format_results(results: Result) -> str:
    conditions = results["conditions"]
    introduction = (
        f"Measured by `htgbench speed` on {conditions['device']}, with torch {conditions['torch']} "
        f"and {conditions['backbones']} backbones"
    )
    if results.keys() & _SCORING_PARTS:
        overrides = "".join(f", `{key}={value}`" for key, value in conditions["settings"].items())
        introduction += (
            f", at the preset `{conditions['preset']}`{overrides}. Scoring times are for a whole "
            "process, with weights on disk and no features cached"
        )
    tables = {
        f"{int(line_count):,} lines, half in each set": _build_peer_rows(workloads)
        for line_count, workloads in results.get("peers", {}).items()
    } | {
        "The workloads with a GPU target": _build_target_rows(results.get("targets", {})),
        "The same workloads, on tiny models": _build_target_rows(results.get("tiny targets", {})),
        "Sampling at the paper's size": _build_sampling_rows(results),
        "Each method at the paper's size": _build_method_rows(results),
        "Training on many lines": _build_loading_rows(results),
        "How far bf16 moves a score": _build_drift_rows(results),
        "Scale": _build_scale_rows(results),
        "Every command": _build_command_rows(results),
        "Reading each format": _build_reader_rows(results),
        "Cutting pages": _build_page_rows(results),
        "The Python API": _build_api_rows(results),
        "Profiles": _build_profile_rows(results),
        "The oneDNN operator": _build_operator_rows(results),
    }
    blocks = ["# Speed", f"{introduction}."]
    for title, table in tables.items():
        if len(rows := list(table)) > 1:
            blocks += [f"## {title}", format_markdown_table(rows)]
    return "\n\n".join(blocks) + "\n"


def _format_time(seconds: float | None, baseline_seconds: float | None = None) -> str:
    if seconds is None:
        return _MISSING
    speedup = f", **{baseline_seconds / seconds:.1f}x**" if baseline_seconds else ""
    return f"{seconds:.{1 if seconds >= 1 else 2}f} s{speedup}"


def _format_cost(result: Result | None, decimals: int, memory_decimals: int = 1) -> str:
    if not result:
        return _MISSING
    return f"{result['seconds']:.{decimals}f} s, {result['gigabytes']:.{memory_decimals}f} GB"


def _get_seconds(results: Result, name: str, variant: str, field: str = "seconds") -> float | None:
    return results.get(name, {}).get(variant, {}).get(field)


def _build_peer_rows(results: Result) -> Rows:
    yield ["Workload", "Peer", "Peer's time", "fp32", "bf16", "Renamed directory, fp32"]
    rows = [(name, "peer", WORKLOADS[name].peer_title) for name in WORKLOADS if name in results]
    if "uncached peer" in results.get("trocr", {}):
        rows.append(("trocr", "uncached peer", "transformers, without its key/value cache"))
    for name, peer_key, peer_title in rows:
        workload = WORKLOADS[name]
        peer, fp32, bf16 = (_get_seconds(results, name, key) for key in (peer_key, *PRECISIONS))
        yield [
            workload.title,
            peer_title,
            _format_time(peer),
            _format_time(fp32, peer),
            _format_time(bf16, peer) if workload.backbone else "",
            _format_time(_get_seconds(results, name, "fp32", "renamed"), fp32),
        ]
    if "all" not in results:
        return
    peer_times = [seconds for name in WORKLOADS if (seconds := _get_seconds(results, name, "peer"))]
    total = sum(peer_times) if len(peer_times) == len(WORKLOADS) else None
    for title, field in (("All of the above", "seconds"), ("A second generated set", "second")):
        cells = (_format_time(_get_seconds(results, "all", p, field), total) for p in PRECISIONS)
        yield [title, "their sum", _format_time(total), *cells, ""]


def _build_target_rows(results: Result) -> Rows:
    def build_row(title: str, runs: Result, unit: str, current_key: str = "current") -> list[str]:
        scale, baseline, current = _UNIT_SCALES[unit], runs.get("baseline"), runs[current_key]
        speedup = f", **{baseline['seconds'] / current['seconds']:.2f}x**" if baseline else ""
        return [
            title,
            f"{scale * baseline['seconds']:,.1f} {unit}" if baseline else _MISSING,
            f"{scale * current['seconds']:,.1f} {unit}{speedup}",
            f"{current['utilization']:.0%}" if "utilization" in current else _MISSING,
        ]

    yield ["Work", "Baseline", "Current", "GPU utilisation"]
    for method_name, presets in results.get("training", {}).items():
        for preset, phases in presets.items():
            title = f"{get_method(method_name).title} `{preset}`"
            for name, runs in phases.items():
                yield build_row(f"{title}, a step of `{name}`", runs, "ms")
            if len(phases) == len(DIFFBRUSH_PHASES.get(preset, ())) and method_name == "diffbrush":
                yield build_row(f"{title}, all steps, extrapolated", _sum_phases(phases), "min")
    if runs := results.get("recogniser"):
        yield build_row("The recogniser, a step", runs, "ms")
    for solver, step_count in STEPS_BY_SOLVER.items():
        if solver in (runs := results.get("sampling", {})):
            yield build_row(f"Sampling a line, `{solver}`, {step_count} steps", runs, "ms", solver)
    for name, sizes in results.get("scoring", {}).items():
        for set_size, runs in sizes.items():
            suffix = ", random weights" if runs["current"]["has_random_weights"] else ""
            title = f"{WORKLOADS[name].title}, {int(set_size):,} lines per set{suffix}"
            yield build_row(title, runs, "s")


def _sum_phases(phases: Result) -> Result:
    """Return the time of the whole schedule, for each release that has all phases."""
    return {
        key: {"seconds": sum(runs[key]["seconds"] * runs[key]["steps"] for runs in phases.values())}
        for key in ("baseline", "current")
        if all(key in runs for runs in phases.values())
    }


def _build_sampling_rows(results: Result) -> Rows:
    yield ["Batch size", "Solver", "The authors' DDIM, 50 steps", "fp32", "bf16"]
    for batch_size, solvers in results.get("sampling", {}).items():
        peer = solvers.get("peer", {}).get("seconds")
        for solver, step_count in STEPS_BY_SOLVER.items():
            cells = (_format_time(_get_seconds(solvers, solver, p), peer) for p in PRECISIONS)
            yield [batch_size, f"`{solver}`, {step_count} steps", _format_time(peer), *cells]


def _build_method_rows(results: Result) -> Rows:
    headers = (f"Generating a line, {precision}" for precision in PRECISIONS)
    yield ["Method", "Generator", f"Training step on {METHOD_BATCH_SIZE} lines", *headers]
    for name, modes in results.get("methods", {}).items():
        training = modes["training"]
        yield [
            get_method(name).title,
            f"{training['parameters'] / 1e6:.1f} M parameters",
            f"{_format_cost(training, 2)}, in {training['precision']}",
            *(_format_cost(modes.get(precision), 2) for precision in PRECISIONS),
        ]


def _build_loading_rows(results: Result) -> Rows:
    yield ["Lines", "Reading and caching", "Peak memory", "Step time", "Of which loading"]
    for line_count, result in results.get("loading", {}).items():
        batch_ms, step_ms = result["batch_milliseconds"], result["step_milliseconds"]
        yield [
            f"{int(line_count):,}",
            f"{result['preparing']:.0f} s",
            f"{result['gigabytes']} GB",
            f"{step_ms:.0f} ms",
            f"{batch_ms:.1f} ms, {batch_ms / step_ms:.1%}",
        ]


def _build_drift_rows(results: Result) -> Rows:
    yield ["Metric", "Lines", "fp32", "bf16", "Change", "Change / interval width"]
    peer_runs = [(count, runs.get("all", {})) for count, runs in results.get("peers", {}).items()]
    for line_count, runs in [*peer_runs, *results.get("drift", {}).items()]:
        for name, (bf16_value, _, _) in runs.get("bf16", {}).get("scores", {}).items():
            (value, low, high), metric = runs["fp32"]["scores"][name], get_metric(name)
            if metric.backbone or metric.model:
                change, width = bf16_value - value, None if low is None else high - low
                yield [
                    f"`{name}`",
                    f"{int(line_count):,}",
                    format(value, metric.format_spec),
                    format(bf16_value, metric.format_spec),
                    f"{change / abs(value):+.2%}" if value else "-",
                    f"{abs(change) / width:.1%}" if width else "-",
                ]


def _build_scale_rows(results: Result) -> Rows:
    yield ["Lines per set", "Metrics", "Time", "Time per line", "Peak memory"]
    for set_size, result in results.get("scale", {}).items():
        yield [
            f"{int(set_size):,}",
            f"{', '.join(result['scores'])}, in {result['precision']}",
            f"{result['seconds']:.0f} s",
            f"{1000 * result['seconds'] / (2 * int(set_size)):.1f} ms",
            f"{result['gigabytes']} GB",
        ]


def _build_command_rows(results: Result) -> Rows:
    runs = results.get("commands", {}).values()
    yield ["Command", *["Input", "Time and peak memory"] * len(runs)]
    for name in next(iter(runs), ()):
        cells = (cell for run in runs for cell in (run[name]["input"], _format_cost(run[name], 1)))
        yield [f"`{name}`", *cells]


def _build_reader_rows(results: Result) -> Rows:
    yield ["Format", "Labelled lines", "Listing", "Listing and preprocessing", "Again"]
    for formats in results.get("readers", {}).values():
        for title, runs in formats.items():
            cold, warm = runs["cold"], runs["warm"]
            times = _format_time(cold["listing"]), _format_cost(cold, 2), _format_cost(warm, 2)
            yield [title, f"{cold['labeled']:,}", *times]


def _build_page_rows(results: Result) -> Rows:
    yield ["Collection", "Pages", "Lines", "Whole process", "Per page", "Again", "Peer"]
    for name, sizes in results.get("pages", {}).items():
        for page_count, runs in sizes.items():
            cold = runs["cold"]
            yield [
                name,
                f"{int(page_count):,}",
                f"{cold['lines']:,}",
                _format_cost(cold, 1, 2),
                _format_time(cold["seconds"] / int(page_count)),
                _format_time(runs["warm"]["seconds"]),
                _format_cost(runs.get("peer"), 1, 2),
            ]


def _build_api_rows(results: Result) -> Rows:
    yield ["Interface", "Lines", "Whole process", "Baseline", "Its whole process"]
    for name, baseline in (("Evaluator", "evaluate"), ("load_generator", "generate")):
        for line_count, runs in results.get("api", {}).items():
            costs = _format_cost(runs[name], 1), f"`{baseline}`", _format_cost(runs[baseline], 1)
            yield [f"`{name}`", f"{int(line_count):,}", *costs]


def _build_profile_rows(results: Result) -> Rows:
    def format_operators(result: Result) -> str:
        return ", ".join(f"`{name}` {value:.0%}" for name, value in result["operations"].items())

    yield ["Network", "Time", "GFLOP/s, of peak", "Top operators"]
    for role, precisions in results.get("profile", {}).items():
        for precision, result in precisions.items():
            peak = results["peak"][precision]["gflops"]
            yield [
                f"{_BACKBONE_TITLES[role]}, {precision}",
                f"{result['milliseconds']} ms per line",
                f"{result['gflops']} of {peak}, {result['gflops'] / peak:.0%}",
                format_operators(result),
            ]
    for name, result in results.get("judges", {}).items():
        title = f"Training the {name}, {result['precision']}"
        yield [title, f"{result['milliseconds']} ms per step", "", format_operators(result)]


def _build_operator_rows(results: Result) -> Rows:
    yield ["Layer", "Precision", "`torch.nn.functional`", "oneDNN"]
    if "operators" not in results:
        return
    for precision in PRECISIONS:
        if not (layers := results["operators"].get(precision, {})):
            yield ["All", precision, _MISSING, _MISSING]
        for name, times in layers.items():
            cell = f"{times['onednn']:.2f} ms, **{times['torch'] / times['onednn']:.2f}x**"
            yield [name, precision, f"{times['torch']:.2f} ms", cell]
