"""The data augmentation study: recognisers trained on real images plus generated ones."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bench.data.directories import read_image_set
from bench.data.samples import ImageSet, Sample
from bench.evaluation.evaluator import MetricEvaluator
from bench.evaluation.inputs import MetricInputs
from bench.evaluation.models.base import measure_aspect_limit
from bench.evaluation.record import (
    RECORD_FILENAME,
    LabelParts,
    Record,
    RunMetadata,
    build_cost,
    build_record,
    save_record,
)
from bench.experiments.ablation_summary import AblationSummary, compare_variants
from bench.experiments.pipeline import generate_images, train_if_needed
from bench.experiments.spec import RunOptions, RunSpec, create_run_spec, format_label
from bench.generation.plan import (
    Plan,
    plan_each_text_once,
    plan_reconstruction,
    plan_shuffled_writers,
)
from bench.generation.sources.base import ImageSource
from bench.generation.styles import load_texts
from bench.generation.wrapping import wrap_text
from bench.methods.base import AblationStudy, AblationVariant
from bench.reporting.runs import NEW_TEXTS_TAG
from bench.support.errors import InputError
from bench.support.files import make_slug
from bench.support.hashing import compute_digest, create_rng
from bench.support.logging import logger
from bench.training.checkpoint import Checkpoint
from bench.training.provenance import compute_fingerprints

STUDY_NAME = "augmentation"
_METRICS = ("cer", "wer")
_DEFAULT_RATIOS = (0.5, 1, 2)  # generated images per real image
_BASELINE_NAME = "Real"


class AugmentationStudy:
    """Trains one recogniser per seed on the real training set plus each of `amounts` images."""

    def __init__(
        self,
        options: RunOptions,
        source: ImageSource,
        amounts: Sequence[int] | None,
        text_path: Path | None = None,
    ) -> None:
        """`text_path` is a file of texts to generate, in place of the real set's."""
        self.spec = spec = create_run_spec(options, source, _METRICS)
        if set(spec.metrics) - set(_METRICS):
            raise InputError(f"--study={STUDY_NAME} scores only cer and wer. Omit --metrics.")
        if options.evaluation.retrain is not None:
            raise InputError(f"--study={STUDY_NAME} retrains over --seeds. Omit --retrain.")
        if source.is_real:
            raise InputError(
                f"--method={source.name} is the baseline of --study={STUDY_NAME}; expected a "
                "generator."
            )
        # By default, use all the real images that the generator was trained on. Its output would
        # otherwise leak the remaining ones to the augmented recognisers only.
        self.real_set = spec.splits.dataset.require_split("train")
        if options.preset == "smoke" or "evaluation.rewritten_lines" in spec.changed_settings:
            self.real_set = spec.splits.train_set
        default_amounts = (math.ceil(ratio * len(self.real_set)) for ratio in _DEFAULT_RATIOS)
        self.amounts = sorted({0, *(amounts or default_amounts)})
        self.variants = [
            AblationVariant(_get_variant_name(amount), {}, _BASELINE_NAME if amount else None)
            for amount in self.amounts
        ]
        self._new_texts = self._sample_new_texts(text_path) if text_path else None

    def _sample_new_texts(self, path: Path) -> list[str]:
        """Return as many distinct texts as the largest amount, none of them in the dataset."""
        splits, real_set = self.spec.splits, self.real_set
        known_texts = {*splits.dataset.train.texts, *splits.dataset.test.texts}
        max_length, alphabet = max(map(len, real_set.texts)), set(real_set.alphabet)
        lines = {
            line
            for text in set(load_texts(path, training_only=True)) - known_texts
            for line in (text.split() if real_set.is_word_level else wrap_text(text, max_length))
        }
        # With other characters or lengths, the recognisers would differ in more than their data.
        texts = sorted(
            line
            for line in lines - known_texts
            if len(line) <= max_length and alphabet.issuperset(line)
        )
        if len(texts) < (text_count := self.amounts[-1]):
            raise InputError(
                f"{path} has {len(texts):,} distinct texts that are not in the dataset and use "
                f"only the real training images' characters; expected {text_count:,}. Add texts, "
                "or lower --amounts."
            )
        indices = create_rng("new texts", splits.seed).permutation(len(texts))[:text_count]
        return [texts[index] for index in indices]

    def run(self, seeds: Sequence[int]) -> AblationSummary:
        """Train the generator once, and a recogniser for each amount and each of `seeds`."""
        plans = self._build_plans()
        self.spec.source.check_plans(plans)
        spec, _ = train_if_needed(self.spec)
        generated: list[Sample] = []
        for directory in generate_images(spec, plans):
            generated += read_image_set(directory).shuffle_across_writers(spec.seed)
        text_warnings = spec.source.get_warnings([text for plan in plans for text in plan.texts])
        records = [
            self._run_variant(spec, generated[:amount], seed, text_warnings)
            for seed in seeds
            for amount in self.amounts
        ]
        summary = compare_variants(AblationStudy(_METRICS, self.variants), records)
        return summary | {
            "method": spec.source.name,
            "preset": spec.model_preset,
            "improvement_rate": compute_improvement_rates(summary),
        }

    def _build_plans(self) -> list[Plan]:
        """Plan the training set's reconstruction (as DiffBrush), then its texts in other styles."""
        real_set, seed = self.real_set, self.spec.splits.seed
        aspect = self.spec.splits.protocol.preferred_reference_aspect
        if self._new_texts:
            return [plan_each_text_once("new-texts", self._new_texts, real_set, seed, aspect)]
        plans = [plan_reconstruction("training-set", real_set, real_set, seed, aspect)]
        for index in range(1, math.ceil(self.amounts[-1] / len(real_set))):
            name, first_id = f"{STUDY_NAME}-{index}", index * len(real_set)
            plans.append(plan_shuffled_writers(name, real_set, seed, aspect, first_id=first_id))
        return plans

    def _run_variant(
        self, spec: RunSpec, generated: Sequence[Sample], seed: int, text_warnings: Sequence[str]
    ) -> Record:
        """Train and score the recogniser that also gets `generated`, and save its record."""
        variant_name = _get_variant_name(len(generated))
        logger.info(f"Scoring {variant_name}, seed {seed}.")
        dataset, device_context = spec.splits.dataset, spec.options.device_context
        start = time.monotonic()
        train_set = ImageSet([*self.real_set, *generated])
        inputs = MetricInputs(
            train_set, dataset.test, self.real_set, transcriptions=dataset.index.transcriptions
        )
        scores = self._create_evaluator(seed).compute_scores(dict.fromkeys(spec.metrics, inputs))

        label_parts: LabelParts = {"title": _BASELINE_NAME, "tags": []}
        metadata = _get_baseline_metadata(spec)
        if generated:
            label_parts = self._get_label_parts(spec)
            metadata = spec.to_metadata() | {"label": format_label(label_parts)}
        metadata |= {
            "seed": seed,
            "ablation": {"study": STUDY_NAME, "variant": variant_name},
            "augmentation": {"real": len(self.real_set), "generated": len(generated)},
        }
        checkpoint = spec.checkpoint if generated else None
        precision = checkpoint.training_precision if checkpoint else None
        generator_warnings = [*text_warnings, *spec.leak_warnings] if generated else []
        record = build_record(
            metadata,
            scores,
            warnings=[*self._iter_warnings(), *generator_warnings],
            checkpoint=checkpoint.summarize() if checkpoint else None,
            label_parts=label_parts,
            cost=build_cost(device_context, precision, scoring=time.monotonic() - start),
        )
        signatures = [score.signature for score in scores.values()]
        key = compute_digest(metadata, train_set.digest, signatures)
        parts = (str(metadata["method"]), dataset.name, metadata["preset"], STUDY_NAME)
        name = make_slug(*parts, str(len(generated)), f"seed{seed}", key[:8])
        path = spec.options.results_directory / name / RECORD_FILENAME
        if not device_context.distributed.all_gather(path.exists())[0]:
            device_context.distributed.run_on_rank_zero(lambda: save_record(record, path))
        return record | {"record": {"path": path}}

    def _get_label_parts(self, spec: RunSpec) -> LabelParts:
        """Tag what the generated images can add to a recogniser besides the generator's method."""
        tags = list(spec.label_parts["tags"])
        if spec.checkpoint and not spec.checkpoint.trained_on:
            tags.append("unknown training images")
        elif spec.checkpoint and (image_count := self._count_extra_images(spec.checkpoint)):
            tags.append(f"{image_count:,} more real training images")
        if self._new_texts:
            tags.append(f"{NEW_TEXTS_TAG} {compute_digest(self._new_texts)[:6]}")
        return {"title": spec.source.title, "tags": tags}

    def _count_extra_images(self, checkpoint: Checkpoint) -> int:
        """Count the generator's training images that the recognisers do not get."""
        legacy = checkpoint.legacy_fingerprints  # These hash other pixels, so only count them.
        extra = checkpoint.trained_on - legacy - compute_fingerprints(self.real_set)
        return len(extra) + max(0, len(legacy) - len(self.real_set))

    def _create_evaluator(self, seed: int) -> MetricEvaluator:
        """Fix the step count to the real set's: by epochs, more data would also train longer."""
        config = self.spec.splits.config
        steps = config.recogniser.get_step_count(
            len(self.real_set), measure_aspect_limit(self.real_set)
        )
        default_epochs = type(config.recogniser).epochs  # The config rejects steps with epochs.
        recogniser = replace(config.recogniser, steps=steps, epochs=default_epochs)
        config = replace(config, recogniser=recogniser)
        return replace(self.spec.create_evaluator(), config=config, model_seed=seed)

    def _iter_warnings(self) -> Iterator[str]:
        splits = self.spec.splits
        protocol = splits.protocol.with_train_set_recognition()
        yield from replace(splits, protocol=protocol).iter_warnings(self.spec.metrics)
        if len(self.real_set) < len(splits.dataset.train):
            yield (
                f"The recognisers train on {len(self.real_set):,} of the "
                f"{len(splits.dataset.train):,} real training lines, which overstates the benefit "
                "of a generator that was trained on all of them."
            )


def _get_variant_name(amount: int) -> str:
    return f"{_BASELINE_NAME} + {amount:,}" if amount else _BASELINE_NAME


def _get_baseline_metadata(spec: RunSpec) -> RunMetadata:
    """Return metadata without the generator, so that all generators share the baseline's record."""
    metadata = spec.to_metadata()
    changed = [key for key in spec.changed_settings if key.startswith("evaluation.")]
    return metadata | {
        "method": "real",
        "source": {"identity": "real", "checkpoint_name": None},
        "label": _BASELINE_NAME,
        "shots": 0,
        "preset": spec.options.evaluation_preset,
        "config": metadata["config"] | {"model": {}, "training": {}, "changed": changed},
    }


def compute_improvement_rates(summary: AblationSummary) -> dict[str, float]:
    """Return DiffBrush's improvement rates: each variant's relative CER reduction, in percent."""
    mean_cer = {
        variant["name"]: variant["scores"]["cer"]["mean"]
        for variant in summary["variants"]
        if "cer" in variant["scores"]
    }
    baseline = mean_cer.pop(_BASELINE_NAME, 0)
    return {name: 100 * (baseline - cer) / baseline for name, cer in mean_cer.items() if baseline}
