"""The plans and real sets that a protocol derives from a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from bench.data.dataset import Dataset
from bench.data.samples import ImageSet
from bench.evaluation.config import EvaluationConfig
from bench.evaluation.input_checks import MAX_TEXT_OVERLAP
from bench.evaluation.inputs import MetricInputs, get_skip_reason
from bench.evaluation.protocols import EvaluationProtocol, PlanName
from bench.evaluation.registry import SCENARIOS, UNSEEN_TEXT_METRICS, Scenario, get_metric
from bench.generation import plan as plans
from bench.generation.plan import Plan
from bench.generation.text_files import read_texts
from bench.support.assets import Assets
from bench.support.errors import InputError, format_truncated_list
from bench.support.hashing import create_rng

# The text lengths that DiffBrush's released sampler keeps. The corpus also has rows such as ".".
_CORPUS_LENGTHS = range(35, 62)
# The sizes of GANwriting's word lists.
_SCENARIO_WORD_COUNTS = {"iv": 114, "oov": 80}
_VALIDATION_FRACTION = 0.2


@dataclass
class EvaluationSplits:
    dataset: Dataset
    protocol: EvaluationProtocol
    config: EvaluationConfig
    assets: Assets
    seed: int
    _plans: dict[PlanName, Plan] = field(default_factory=dict)

    @cached_property
    def scored_set(self) -> ImageSet:
        """The scoring half of the test set, limited to `scored_lines`."""
        return self._test_halves[1].select_subset(self.config.scored_lines, self.seed)

    @cached_property
    def train_set(self) -> ImageSet:
        """The part of the training set that recognisers use, limited to `rewritten_lines`."""
        return self.dataset.train.select_subset(self.config.rewritten_lines, self.seed)

    @cached_property
    def _test_halves(self) -> tuple[ImageSet, ImageSet]:
        """The reference half and the scoring half of the test set."""
        reference_half, scoring_half = plans.split_in_half(self.dataset.test, self.seed)
        if not scoring_half:
            raise InputError(
                "No test writer has two different lines: one as the style reference and one to "
                "score. Add more lines by each writer."
            )
        return reference_half, scoring_half

    @cached_property
    def _test_set(self) -> ImageSet:
        """The test set, limited to twice `scored_lines`."""
        max_count = self.config.scored_lines and 2 * self.config.scored_lines
        return self.dataset.test.select_subset(max_count, self.seed)

    def get_plan(self, name: PlanName) -> Plan:
        if name not in self._plans:
            self._plans[name] = self._build_plan(name)
        return self._plans[name]

    def get_skip_reason(self, name: str) -> str | None:
        """Return why the metric `name` cannot be scored, before any image is generated."""
        metric, source = get_metric(name), self.protocol.get_source(name)
        scenario = SCENARIOS.get(source.plan)
        uses_train_set = source.plan == "training-set" or source.real_set == "training-crops"
        if not self.dataset.train and (
            uses_train_set or scenario or metric.trains_recogniser_on_real
        ):
            return "it needs the dataset's training lines; add them"
        real = self._select_real_set(name)
        if scenario:
            if self.dataset.is_test_style_seen and not scenario.has_seen_writers:
                return "it needs test writers that training lacks; add lines by other writers"
            if len(self._select_words(scenario)) < 2:
                return "it needs 2 test words that training lacks, and 2 that it has; add them"
            return get_skip_reason(metric.parent or name, real, real)
        # Real samples with the same writers and count are a placeholder for the generated ones.
        if source.plan == "wikitext":
            placeholder = self.dataset.test.resample_to_count(self.config.corpus_lines, self.seed)
            return get_skip_reason(name, placeholder, real)
        return get_skip_reason(name, real, real)

    def iter_warnings(self, metrics: Sequence[str]) -> Iterator[str]:
        """Yield the warnings about the dataset that apply to `metrics`."""
        test_set, overlap = self.dataset.test, self.dataset.text_overlap
        yield from self.dataset.split_warnings
        recogniser_plans = {
            self.protocol.get_source(name).plan
            for name in metrics
            if get_metric(name).trains_on_generated
        }
        if "test-set" in recogniser_plans:
            yield "Under this protocol, the recogniser of cer and wer is trained on the test texts."
        elif recogniser_plans and overlap > MAX_TEXT_OVERLAP * len(test_set):
            yield (
                f"{overlap:,} of the {len(test_set):,} test lines have a text that also occurs in "
                "the training set, which makes cer and wer optimistic."
            )
        if unscored := sorted(set(test_set.writers) - set(self._test_halves[1].writers)):
            yield (
                "These test writers have only one line, which is their style reference, so they "
                f"are not in the scoring half: {format_truncated_list(unscored)}."
            )

    def build_metric_inputs(self, name: str, generated: ImageSet) -> dict[str, MetricInputs]:
        """Return the inputs of the metric `name`, and those of its variant on unseen texts."""
        real, index = self._select_real_set(name), self.dataset.index
        if get_metric(name).model != "classifier":
            train_set, validation_set = self.train_set, real
        elif self.protocol.default_source.real_set == "test-set":
            train_set, validation_set = plans.hold_out_samples(
                real, _VALIDATION_FRACTION, self.seed
            )
        else:
            reference_half, train_set = self._test_halves
            validation_set = reference_half.select_subset(len(generated), self.seed)
        # The plans may be those of release 0.1.0, but scores use the current preprocessing.
        inputs = MetricInputs(
            generated,
            real.to_current_version(),
            train_set.to_current_version(),
            validation_set.to_current_version(),
            self.get_plan(self.protocol.get_source(name).plan).digest,
            index.transcriptions,
        )
        unseen = ImageSet(
            sample for sample in inputs.real if sample.path in index.unseen_text_paths
        )
        if name in UNSEEN_TEXT_METRICS and unseen:
            unseen_inputs = replace(inputs, real=unseen, validation_set=unseen)
            return {name: inputs, UNSEEN_TEXT_METRICS[name].name: unseen_inputs}
        return {name: inputs}

    def _build_plan(self, name: PlanName) -> Plan:
        dataset, seed, aspect = self.dataset, self.seed, self.protocol.preferred_reference_aspect
        if name == "wikitext":
            return plans.plan_corpus_lines(
                name, self._read_corpus(), self.config.corpus_lines, dataset.test, seed, aspect
            )
        if scenario := SCENARIOS.get(name):
            words, reference_set = self._select_words(scenario), self._select_writers(scenario)
            return plans.plan_words_per_writer(name, words, reference_set, seed)
        samples, reference_set = {
            "scoring-half": (self.scored_set, self._test_halves[0]),
            "training-set": (self.train_set, dataset.train),
            "test-set": (self._test_set, dataset.test),
        }[name]
        return plans.plan_reconstruction(name, samples, reference_set, seed, aspect)

    def _read_corpus(self) -> list[str]:
        path = self.assets.get_path("wikitext")
        texts = [text for text in read_texts(path) if len(text) in _CORPUS_LENGTHS]
        if not texts:
            raise InputError(f"{path} has no row of 35 to 61 characters. Check the file.")
        return texts

    def _select_words(self, scenario: Scenario) -> list[str]:
        """Return the scenario's words, which are the same for seen and unseen writers."""
        vocabulary, train_words = scenario.vocabulary, set(self.dataset.train.texts)
        test_only_words = set(self.dataset.test.texts) - train_words
        words = sorted(train_words if vocabulary == "iv" else test_only_words)
        word_count = self.config.scenario_words or _SCENARIO_WORD_COUNTS[vocabulary]
        indices = create_rng(vocabulary, self.seed).permutation(len(words))[:word_count]
        return [words[index] for index in indices]

    def _select_writers(self, scenario: Scenario) -> ImageSet:
        """Return all samples of the scenario's writers."""
        split = self.dataset.train if scenario.has_seen_writers else self.dataset.test
        shuffled = create_rng("hands", self.seed).permutation(split.writers).tolist()
        writers = shuffled[: self.config.scenario_writers]
        return ImageSet(sample for writer in writers for sample in split.by_writer[writer])

    def _select_real_set(self, name: str) -> ImageSet:
        source = self.protocol.get_source(name)
        if scenario := SCENARIOS.get(source.plan):
            return self._select_writers(scenario).select_subset(self.config.scored_lines, self.seed)
        if source.real_set == "scoring-half":
            return self.scored_set
        if source.real_set == "training-crops":
            return self.dataset.train.resample_to_count(self.config.corpus_lines, self.seed)
        return self.dataset.test if get_metric(name).trains_on_generated else self._test_set
