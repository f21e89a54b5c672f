import re
import shlex

from bench import cli
from bench.reporting.commands import format_run_group_commands
from bench.reporting.results import load_results
from bench.reporting.table import DASH
from bench.reporting.table_index import create_tables
from tests.bench.reporting.results_builder import LATEX_SPECIALS, ResultsBuilder


def test_missing_value_commands_parse(results, monkeypatch):
    config = {"model": {"steps": None, "vae": "a b"}, "changed": ["model.steps", "model.vae"]}
    results.add_record(
        config=config, checkpoint={"step": 1, "hash": "a"}, scores={"hwd": 1, "cer": 1}
    )
    results.add_record("elsewhere", "custom", {"fid": 1, "wer": 1}, label=f"-{LATEX_SPECIALS}")
    results.add_record(ablation={"study": "ratio", "variant": "Ratio 1"})
    results.add_augmentation_record("vatr", 100, 5)
    results.add_score_record(None, None, (3, 30), (3, 30), {"is": 1})
    results.add_score_record("-Mine", "cvl", (3, 30), (3, 30), {"is": 1})

    report, parsed = results.build_report(), []
    tables = create_tables(load_results(results.path)).values()
    dashes = [cell for table in tables for cell in table.cells if cell.text == DASH]
    assert all(cell.commands for cell in dashes)
    commands = [command for commands in report.commands.values() for command in commands]
    assert sorted(commands) == sorted({command for cell in dashes for command in cell.commands})
    named_tables = re.findall(r"([a-z\d-]+): ", " ".join(report.commands))
    assert sorted(named_tables) == sorted(report.commands_by_table)

    monkeypatch.setattr(
        cli.CommandParser, "run", lambda parser, _, argv: parsed.append(parser.parse_args(argv))
    )
    for command in commands:
        program, *arguments = shlex.split(command)
        assert program == "htgbench"
        cli.main(arguments)
    assert {shlex.split(command)[1] for command in commands} == {
        "run",
        "ablate",
        "score",
        "study",
        "speed",
    }
    assert f"-{LATEX_SPECIALS}" in [getattr(args, "label", None) for args in parsed]


def test_skipped_metric_has_a_reason_and_no_command(results):
    results.add_record(skipped={"cer": "it needs training lines"})
    cell = results.get_table("diffbrush-table1-measured").blocks[0].rows[-1].cells[2]
    assert (cell.text, cell.commands) == (DASH, ())
    assert cell.notes[0].text == "Skipped: it needs training lines."


def test_missing_value_commands_fill_the_table(run_cli, tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = ResultsBuilder(tmp_path / "results")
    paths = {"DATA": tiny_dataset, "REAL": tiny_dataset / "test"}
    arguments = ["run", "--dataset", tiny_dataset, "--preset=smoke", "--set=scored_lines=12"]
    run_cli(*arguments, "--method=font", "--metrics=spacing")
    paths["IMAGES"] = run_cli(*arguments, "--method=copy", "--metrics=alignment")["generated"][
        "path"
    ]
    set_flags = ["--generated", paths["IMAGES"], "--real", paths["REAL"]]
    run_cli("score", *set_flags, "--metrics=alignment", "--out=results/Mine.json")
    row_flags = ["--label=Named", "--dataset=My letters", "--shots=2", "--set=gs_draws=3"]
    run_cli("score", *set_flags, "--metrics=alignment", *row_flags)

    def get_cells():
        return {row.header.text: row.cells for row in results.get_rows()}

    assert [cell.text == DASH for cell in get_cells()["Mine"]] == [False, True]
    for command in results.get_table().commands:
        run_cli(*(paths.get(word, word) for word in shlex.split(command)[1:]))
    assert len(get_cells()) == len(results.get_rows()) == 4
    assert all(cell.estimate for row in get_cells().values() for cell in row)
    (sample_figure,) = (f for f in results.build_report().figures if f.name.startswith("samples"))
    labels = [
        re.split(" [(…]", tick.get_text())[0]
        for tick in sample_figure.create().axes[0].get_yticklabels()
    ]
    assert labels[:2] == ["Style reference", "Real"]
    assert labels[2:] == ["Control: Copy of the reference", "Control: Plain font"]


def test_generation_precision_is_repeated_and_only_bf16_forms_another_row(results):
    for seed, precision in enumerate(("tf32", "fp32", "bf16")):
        results.add_record(seed=seed, plans={"scoring-half": {"hash": "p", "precision": precision}})
    groups = load_results(results.path).run_groups
    commands = {
        tuple(group.seeds): format_run_group_commands(group, ["cer"])[0] for group in groups
    }
    assert commands.keys() == {(0, 1), (2,)}
    assert "--precision fp32" in commands[0, 1] and "--generation-precision tf32" in commands[0, 1]
    assert "--generation-precision bf16" in commands[2,]


def test_command_for_a_medium_row_trains_a_medium_model(results):
    results.add_record(preset="medium", evaluation_preset="small")
    (group,) = load_results(results.path).run_groups
    assert "--preset medium" in format_run_group_commands(group, ["cer"])[0]


def test_command_for_an_augmentation_row_repeats_its_amount_and_its_new_texts(results):
    label_parts = {"title": "VATr", "tags": ["new texts 0a1b2c"]}
    results.add_augmentation_record("vatr", 300, 5, label_parts=label_parts)
    (group,) = load_results(results.path).run_groups
    assert "--amounts 300 --text-file TEXTS" in format_run_group_commands(group, ["cer"])[0]
