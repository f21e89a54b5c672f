"""Synthetic records and user studies, and the report that they give."""

import json
from itertools import count
from pathlib import Path

from bench.data.datasets import DATASETS
from bench.evaluation.protocols import PROTOCOLS
from bench.evaluation.record import build_record, save_record
from bench.evaluation.registry import get_metric
from bench.reporting.dataset_sizes import FULL_SIZES, SetSize
from bench.reporting.report import build_report
from bench.reporting.results import load_results
from bench.reporting.table_index import create_tables

COMMITTED_RESULTS = Path(__file__).parents[3] / "results"
VERSION_1_RECORDS = Path(__file__).with_name("version_1")
LATEX_SPECIALS = r"a_b & 50% \input{x}"
STYLE_TABLE = "scores-style"
_LABELS = {"diffbrush": "DiffBrush", "vatr": "VATr", "csa-gan": "CSA-GAN reconstruction"}


def make_score(name, value, margin=0.01, plan="p", weights="hwd"):
    weights_part = f"|weights:{weights}@0" if get_metric(name).backbone else ""
    return {
        "value": value,
        "n": 10,
        "low": margin and value - margin,
        "high": margin and value + margin,
        "floor": {"real": value / 2, "generated": value * 2, "n": 5},
        "signature": f"{name}:v1|protocol:p.v1{weights_part}|plan:{plan}",
        "reasons": {},
    }


def make_protocol(name):
    return {"name": name, "version": PROTOCOLS[name].version}


def edit_record(path, edit):
    record = json.loads(path.read_bytes())
    edit(record)
    path.write_text(json.dumps(record))


def _format_cell(cell):
    text = f"*{cell.text}*" if cell.is_best else cell.text
    return text + "".join(note.symbol for note in cell.notes)


class ResultsBuilder:
    def __init__(self, path):
        self.path, self._indices = path, count()
        path.mkdir()

    def add_record(self, method="diffbrush", dataset="iam", scores=None, options=None, **fields):
        """`scores` maps metrics to values, and `options` are passed to `make_score`."""
        sizes = FULL_SIZES.get(dataset, [SetSize(3, 30)] * 2)
        train, test = (size._asdict() | {"hash": dataset} for size in sizes)
        title = DATASETS[dataset].title if dataset in DATASETS else dataset
        is_word_level = dataset in DATASETS and DATASETS[dataset].unit == "words"
        defaults = {
            "method": method,
            "label": _LABELS.get(method, method),
            "shots": 1,
            "dataset": {"name": dataset, "title": title, "train": train, "test": test},
            "preset": "paper",
            "evaluation_preset": "paper",
            "seed": 0,
            "evaluation_seed": 0,
            "ablation": None,
            "protocol": make_protocol("constant" if is_word_level else "diffbrush"),
            "backbones": "reference",
            "precision": "fp32",
            "retrain": None,
            "config": {"changed": []},
            "scores": {
                name: make_score(name, value, **options or {})
                for name, value in (scores or {"hwd": 2}).items()
            },
            "per_writer": {},
            "confusions": {},
            "skipped": {},
            "warnings": [],
        }
        path = self.path / f"run{next(self._indices):03}" / "record.json"
        save_record(build_record({}, {}) | defaults | fields, path)
        return path

    def add_score_record(self, label, dataset, generated_size, real_size, scores=None, **fields):
        """Add a record of `score`. Each size is a (writer count, image count) pair."""
        generated, real = (
            SetSize(*size)._asdict() | {"path": None, "hash": name}
            for size, name in ((generated_size, str(label)), (real_size, dataset or "real"))
        )
        if dataset:
            title = DATASETS[dataset].title
            fields = {
                "declared_dataset": {"name": dataset, "title": title, "foreign_writers": 0}
            } | fields
        path = self.add_record(
            None, dataset or "iam", scores, label=label, generated=generated, real=real, **fields
        )
        edit_record(path, lambda record: record.update(dataset=None))
        return path

    def add_augmentation_record(self, method, generated_count, cer, dataset="iam", **fields):
        return self.add_record(
            method if generated_count else "real",
            dataset,
            {"cer": cer, "wer": 3 * cer},
            {"plan": generated_count},
            ablation={"study": "augmentation", "variant": f"Real + {generated_count}"},
            augmentation={"real": 100, "generated": generated_count},
            **fields | ({} if generated_count else {"label": "Real"}),
        )

    def add_user_study(self, kind, **fields):
        study = {"format": "htgbench-study", "version": 1, "kind": kind, "title": "Trial"}
        study |= {"dataset": "IAM", "participants": 2, "responses": 60, "sources": ["Mine"]}
        path = self.path / kind / "study.json"
        path.parent.mkdir()
        path.write_text(json.dumps(study | fields))
        return path

    def build_report(self):
        return build_report(load_results(self.path))

    def get_table(self, name=STYLE_TABLE):
        return create_tables(load_results(self.path))[name]

    def get_rows(self, name=STYLE_TABLE):
        return [row for block in self.get_table(name).blocks for row in block.rows]

    def format_rows(self, name, block=0):
        """Return a block's cells by row header, as text with *bold* and footnote symbols."""
        rows = self.get_table(name).blocks[block].rows
        return {_format_cell(row.header): [*map(_format_cell, row.cells)] for row in rows}

    def list_rows(self, name, block=0):
        """Return each row of a block as its kind, its header and its cells, as in `format_rows`."""
        rows = self.get_table(name).blocks[block].rows
        return [(row.kind, *map(_format_cell, (row.header, *row.cells))) for row in rows]

    def format_column(self, name=STYLE_TABLE, index=0, block=0):
        return {header: cells[index] for header, cells in self.format_rows(name, block).items()}

    def format_notes(self, name=STYLE_TABLE):
        return " ".join(note.text for note in self.get_table(name).markers)
