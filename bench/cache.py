"""`python -m bench.cache`: show or clear the cache."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from bench import cli
from bench.data.datasets import DATASETS
from bench.support.errors import make_unknown_name_error

_EXAMPLES = """\
  htgbench cache show
  htgbench cache clear features lines
  htgbench cache clear
"""
_PART_DESCRIPTIONS = {
    "downloads": "published weights, texts and archives",
    "datasets": "unpacked and synthetic datasets",
    "pages": "lines cut from PAGE-XML and ALTO pages",
    "lines": "encoded training samples",
    "features": "features and predictions for each image",
    "judges": "trained evaluation models: recognisers and writer classifiers",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.CommandParser("cache", _EXAMPLES, runs_networks=False)
    add = parser.add_argument
    add("action", nargs="?", choices=("show", "clear"), default="show", help="default: show")
    part_names = ", ".join(_PART_DESCRIPTIONS)
    add("parts", nargs="*", metavar="PART", help=f"any of {part_names}; default: all")
    return parser.run(_run_command, argv)


def _run_command(args: Namespace) -> cli.CommandOutput:
    from tqdm import tqdm

    from bench.support import cache_contents
    from bench.support.cache import get_cache_root

    patterns = {spec.cache_pattern for spec in DATASETS.values() if spec.cache_pattern}
    parts = cache_contents.get_cache_parts(sorted(patterns))
    sizes = {}
    for name in args.parts or parts:
        if name not in parts:
            raise make_unknown_name_error("cache part", name, parts)
        paths = cache_contents.list_cache_entries(parts[name])
        sizes[name] = sum(map(cache_contents.compute_size, paths))
    is_clear = args.action == "clear"
    kept_paths = cache_contents.clear_cache([parts[name] for name in sizes]) if is_clear else []
    root, total = get_cache_root(), sum(sizes.values())
    lines = [f"{'Deleted from' if is_clear else 'The cache is'} {root}"]
    for name, size in (sizes | {"total": total}).items():
        description = _PART_DESCRIPTIONS.get(name, "")
        lines.append(f"  {name:10}{tqdm.format_sizeof(size, 'B'):>8}  {description}".rstrip())
    lines += [f"Kept {path}: htgbench has no record of writing it." for path in kept_paths]
    lines.append("Hugging Face files are in that client's cache: see `hf cache --help`.")
    document = {"path": root, "cleared": is_clear, "bytes": total, "parts": sizes}
    return document | {"kept": kept_paths}, "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
