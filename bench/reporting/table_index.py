"""Every table of the report, by name. Importing this module does not load matplotlib."""

from collections.abc import Mapping

from bench.reporting.paper_specs import load_paper_specs
from bench.reporting.paper_tables import create_paper_tables
from bench.reporting.results import NO_RESULTS, Results
from bench.reporting.summary_tables import (
    create_error_tables,
    create_score_tables,
    list_experiments,
)
from bench.reporting.table import Table
from bench.support.errors import InputError


def create_tables(results: Results) -> dict[str, Table]:
    """Return the papers' tables in all variants, then the summary tables, including empty ones."""
    tables = [table for spec in load_paper_specs() for table in create_paper_tables(spec, results)]
    return {table.name: table for table in (*tables, *_create_summary_tables(results))}


def list_commands(tables: Mapping[str, Table]) -> dict[str, list[str]]:
    """Return the commands that would fill each table, by its name without a variant suffix."""
    return {
        _remove_variant_suffix(name): table.commands
        for name, table in tables.items()
        if table.variant == "measured" and table.commands
    }


def create_table_variants(results: Results, name: str) -> dict[str, Table]:
    """Return the table `name` and its other variants. Raise InputError if there is none."""
    tables = create_tables(NO_RESULTS)
    if name not in tables:
        names = dict.fromkeys(map(_remove_variant_suffix, tables))
        raise InputError(f"There is no table {name!r}. Choose from {', '.join(names)}.")
    specs = [spec for spec in load_paper_specs() if spec.name == _remove_variant_suffix(name)]
    variants = create_paper_tables(specs[0], results) if specs else _create_summary_tables(results)
    return {
        table.name: table
        for table in variants
        if _remove_variant_suffix(table.name) == _remove_variant_suffix(name)
    }


def _create_summary_tables(results: Results) -> list[Table]:
    experiments = list_experiments(results.run_groups)
    return [*create_score_tables(experiments), *create_error_tables(experiments)]


def _remove_variant_suffix(name: str) -> str:
    return name.removesuffix("-measured").removesuffix("-published")
