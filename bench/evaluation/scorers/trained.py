"""The metrics that train an evaluation model: the recogniser's error rates, and writer accuracy."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from bench.data.samples import ImageSet
from bench.evaluation.evaluator import ScoringTask
from bench.evaluation.features import to_sample_rows
from bench.evaluation.input_checks import MAX_TEXT_OVERLAP
from bench.evaluation.inputs import MetricInputs
from bench.evaluation.models import base
from bench.evaluation.models.base import EvaluationModel
from bench.evaluation.record import RealBaseline
from bench.evaluation.score import Score
from bench.evaluation.scorers.recognition import compute_percentage_score, list_confusions
from bench.support.hashing import derive_seed
from diffbrush.core.text_order import to_visual_order
from metrics.error_rates import count_edits
from metrics.features import Features
from metrics.statistics.jackknife import get_t_quantile


def score_error_rate(task: ScoringTask) -> Score:
    return RecogniserScorer(task).compute_score()


def score_writer_accuracy(task: ScoringTask) -> Score:
    return ClassifierScorer(task).compute_score()


def predict_labels(task: ScoringTask, image_set: ImageSet) -> list[str]:
    """Return the texts or writers that the model trained on real images predicts."""
    scorer = ClassifierScorer(task) if task.metric.model == "classifier" else RecogniserScorer(task)
    return scorer.predict(scorer.get_model(task.inputs.train_set), image_set)


@dataclass
class TrainedModelScorer(ABC):
    """Trains a model on the generated or the real images, and tests it on the others."""

    task: ScoringTask

    @abstractmethod
    def create_model(self, train_set: ImageSet, seed: int) -> EvaluationModel: ...

    @abstractmethod
    def score_model(self, model: EvaluationModel, test_set: ImageSet) -> Score: ...

    @property
    def model_seed(self) -> int:
        model_seed = self.task.evaluator.model_seed
        return self.task.seed if model_seed is None else model_seed

    def compute_score(self) -> Score:
        metric, inputs, retrain = self.task.metric, self.task.inputs, self.task.evaluator.retrain
        train_set, test_set = self.split_inputs(inputs)
        score = self.score_model(self.get_model(train_set), test_set)
        if not metric.trains_on_generated:
            score.model_hash = self.get_model(train_set).weights_hash[:12]
        self._add_real_baseline(score)
        if retrain:
            self._add_training_variance(score, retrain)
        # Stored keys: `judge` is the config hash under the evaluation seed, `teacher` is the
        # training set's hash, `evaluator` is the weights hash, and `judges` is the model count.
        score.signature_parts = {
            "judge": self.get_model(train_set, self.task.seed).config_hash[:12],
            "texts": inputs.transcriptions if metric.model == "recogniser" else None,
            "teacher": None if metric.trains_on_generated else train_set.digest[:12],
            "evaluator": None if metric.trains_on_generated else score.model_hash,
            "scored": score.n if metric.model == "classifier" else None,
            "judges": 1 + retrain if retrain else None,
        }
        return score

    def split_inputs(self, inputs: MetricInputs) -> tuple[ImageSet, ImageSet]:
        """Return the model's training set and test set."""
        if self.task.metric.trains_on_generated:
            return inputs.generated, inputs.real
        return inputs.train_set, inputs.generated

    def get_model(self, train_set: ImageSet, seed: int | None = None) -> EvaluationModel:
        """Return the model for `train_set`, which the other metrics of this evaluation share."""
        model = self.create_model(train_set, self.model_seed if seed is None else seed)
        if train_set.digest == self.task.inputs.train_set.digest:
            model.model_directory = self.task.evaluator.model_directory
        return self.task.models.setdefault((model.config_hash, train_set.digest), model)

    def predict(self, model: EvaluationModel, image_set: ImageSet) -> list[str]:
        return model.predict(image_set, self.task.evaluator.row_store)

    def _add_real_baseline(self, score: Score) -> None:
        task, inputs = self.task, self.task.inputs
        is_real_model_trained = not task.metric.trains_on_generated or any(
            metric.trains_recogniser_on_real for metric in task.all_metrics
        )
        if not (inputs.validation_set and is_real_model_trained) and task.evaluator.retrain is None:
            score.reasons["floor"] = "it needs another evaluation model; pass --retrain to train it"
        elif inputs.validation_set:
            real_model = self.get_model(inputs.train_set)
            real_score = self.score_model(real_model, inputs.validation_set)
            score.real_baseline = RealBaseline(
                real=real_score.value, generated=score.value, n=real_score.n
            )
            score.model_hash = real_model.weights_hash[:12]
        else:
            score.add_real_baseline(
                self._score_subsets,
                to_sample_rows(inputs.generated),
                to_sample_rows(inputs.real),
                self.model_seed,
                min_row_count=2,
                by_writer=task.metric.model == "classifier",
            )

    def _score_subsets(self, scored_rows: Features, real_rows: Features) -> float:
        real = ImageSet(real_rows.values)
        inputs = MetricInputs(ImageSet(scored_rows.values), real, train_set=real)
        train_set, test_set = self.split_inputs(inputs)
        return self.score_model(self.get_model(train_set), test_set).value

    def _add_training_variance(self, score: Score, model_count: int) -> None:
        """Widen the interval by the variance over `model_count` additional training seeds."""
        if score.high is None:
            return
        train_set, test_set = self.split_inputs(self.task.inputs)
        seeds = [derive_seed("retrain", self.model_seed, index) for index in range(model_count)]
        others = [self.score_model(self.get_model(train_set, seed), test_set) for seed in seeds]
        if self.task.metric.trains_on_generated:
            score.retrained_statistics = [other.statistics for other in others if other.statistics]
        std = float(np.std([trial.value for trial in (score, *others)], ddof=1))
        margin = math.hypot(score.high - score.value, get_t_quantile(model_count) * std)
        score.low, score.high = score.value - margin, score.value + margin


class RecogniserScorer(TrainedModelScorer):
    def create_model(self, train_set: ImageSet, seed: int) -> EvaluationModel:
        evaluator = self.task.evaluator
        config, device_context = evaluator.config, evaluator.device_context
        if evaluator.protocol.is_word_level:
            title = f"recogniser on {len(train_set):,} words"
            return base.create_word_recogniser(
                title, config.word_reader, train_set, device_context, seed
            )
        title, real = f"recogniser on {len(train_set):,} lines", self.task.inputs.train_set
        return base.create_line_recogniser(
            title, config.recogniser, train_set, real, device_context, seed
        )

    def score_model(self, model: EvaluationModel, test_set: ImageSet) -> Score:
        references, unit = _get_references(test_set), self.task.metric.unit
        edits = count_edits(references, self.predict(model, test_set), unit)
        return compute_percentage_score(edits, test_set)

    def compute_score(self) -> Score:
        score, metric = super().compute_score(), self.task.metric
        train_set, test_set = self.split_inputs(self.task.inputs)
        if metric.unit == "characters" and not metric.on_unseen_texts:
            hypotheses = self.predict(self.get_model(train_set), test_set)
            score.confusions = list_confusions(_get_references(test_set), hypotheses)
        # With a plan, `EvaluationSplits` reports the overlap of the dataset's splits.
        if not (metric.trains_on_generated and self.task.inputs.plan_hash):
            overlap = test_set.count_shared_texts(train_set)
            if overlap > MAX_TEXT_OVERLAP * len(test_set):
                names = "cer and wer" if metric.trains_on_generated else "read_cer and read_wer"
                score.warnings.append(
                    f"{overlap:,} of the {len(test_set):,} texts that {names} are tested on are "
                    "also in the recogniser's training set, which makes them optimistic."
                )
        return score


class ClassifierScorer(TrainedModelScorer):
    def create_model(self, train_set: ImageSet, seed: int) -> EvaluationModel:
        evaluator = self.task.evaluator
        config, weights = evaluator.config.classifier, evaluator.weights["classifier"]
        return base.create_writer_classifier(
            config, train_set, weights, evaluator.device_context, seed
        )

    def score_model(self, model: EvaluationModel, test_set: ImageSet) -> Score:
        known = ImageSet(
            sample for sample in test_set if sample.writer in model.train_set.by_writer
        )
        predictions = zip(known, self.predict(model, known), strict=True)
        counts = np.array([(sample.writer == writer, 1) for sample, writer in predictions])
        return compute_percentage_score(counts, known)


def _get_references(image_set: ImageSet) -> list[str]:
    """Return the texts in visual order, which is the recogniser's output order."""
    return [to_visual_order(text) for text in image_set.texts]
