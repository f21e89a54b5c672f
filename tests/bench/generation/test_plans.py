import json
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from bench.data.directories import read_image_set
from bench.data.loading import load_dataset
from bench.data.samples import ImageSet
from bench.evaluation.config import EvaluationConfig
from bench.evaluation.protocols import PROTOCOLS
from bench.evaluation.splits import EvaluationSplits
from bench.generation.plan import Plan, plan_reconstruction, split_in_half
from bench.generation.text_input import plan_texts
from bench.support.assets import Assets
from bench.support.errors import CorruptFileError, InputError
from tests.helpers import save_line


@pytest.fixture(scope="module")
def splits(tiny_dataset):
    dataset = load_dataset(str(tiny_dataset), None, Assets())
    return EvaluationSplits(dataset, PROTOCOLS["lines"], EvaluationConfig(), Assets(), seed=0)


def test_references_are_disjoint_from_the_scored_set(splits):
    plan = splits.get_plan("scoring-half")
    references = {sample for task in plan.tasks for sample in task.references}
    assert len(references) == len(splits.scored_set) == 20
    assert not references & set(splits.scored_set)
    assert plan.texts == splits.scored_set.texts
    assert all(sample.writer == task.writer for task in plan.tasks for sample in task.references)
    inputs = splits.build_metric_inputs("writer_acc", splits.scored_set)["writer_acc"]
    assert inputs.train_set.samples == list(splits.scored_set)


def test_duplicate_images_stay_in_one_half(splits):
    doubled = ImageSet(splits.dataset.test.samples * 2)
    references, scored = split_in_half(doubled, seed=0)
    assert {s.ink_digest for s in references}.isdisjoint(s.ink_digest for s in scored)


def test_training_sample_is_not_a_reference_for_itself(splits):
    tasks = splits.get_plan("training-set").tasks
    for sample, task in zip(splits.dataset.train, tasks, strict=True):
        assert sample not in task.references


def test_plan_depends_on_the_seed(splits):
    digests = [
        replace(splits, seed=s, _plans={}).get_plan("scoring-half").digest for s in (0, 0, 1)
    ]
    assert digests[0] == digests[1] != digests[2]


def test_diffbrush_protocol_divides_a_corpus_among_test_writers(splits, tmp_path):
    corpus = tmp_path / "corpus.txt"
    corpus.write_text(
        ".\n" + "\n".join(f"{n} is a line that is long enough to be used" for n in range(50))
    )
    config, assets = EvaluationConfig(corpus_lines=102), Assets({"wikitext": corpus})
    paper_splits = EvaluationSplits(splits.dataset, PROTOCOLS["diffbrush"], config, assets, 0)
    tasks = paper_splits.get_plan("wikitext").tasks
    assert sorted(Counter(task.writer for task in tasks).values()) == [25, 25, 26, 26]
    assert len({(task.writer, task.text) for task in tasks}) == 102
    assert "." not in paper_splits.get_plan("wikitext").texts
    crops = paper_splits.build_metric_inputs("fid", paper_splits.scored_set)["fid"].real
    assert (len(crops), crops.writers) == (102, splits.dataset.train.writers)


def test_saved_plan_opens_until_it_or_a_reference_changes(tiny_dataset, tmp_path):
    samples = read_image_set(shutil.copytree(tiny_dataset / "train", tmp_path / "lines"))
    plan = plan_reconstruction("plan", samples, samples, seed=0)
    plan.save(tmp_path / "plans/plan.json")
    assert Plan.open(tmp_path / "plans/plan.json").digest == plan.digest
    document = json.loads((tmp_path / "plans/plan.json").read_text())
    for references in ([len(samples)], ["first"]):
        tasks = [document["tasks"][0] | {"references": references}]
        (tmp_path / "plans/edited.json").write_text(json.dumps(document | {"tasks": tasks}))
        with pytest.raises(CorruptFileError, match=r"edited\.json is corrupt"):
            Plan.open(tmp_path / "plans/edited.json")
    save_line(samples.samples[0].path)
    with pytest.raises(InputError, match="have changed"):
        Plan.open(tmp_path / "plans/plan.json")


def test_style_files_with_equal_names_stay_separate(tmp_path):
    styles = [save_line(tmp_path / name) for name in ("a-3.png", "a.png", "other/a.png")]
    assert [task.references[0].path for task in plan_texts(["owl"], styles).tasks] == styles
