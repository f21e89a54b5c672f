"""The runs of an ablation study, which differ only in the model variant and the training seed."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from bench.experiments import augmentation
from bench.experiments.ablation_summary import AblationSummary, compare_variants
from bench.experiments.pipeline import run_pipeline
from bench.experiments.spec import RunOptions, RunSpec, create_run_spec
from bench.methods import METHODS, get_method, resolve_class
from bench.support.errors import InputError, make_unknown_name_error
from bench.support.logging import logger
from bench.support.overrides import apply_overrides, flatten_mapping, list_differing_keys
from bench.training.checkpoint import Checkpoint


class Ablation:
    """One of a method's `ablation_studies`. Without `method_name`, the method that defines it."""

    def __init__(
        self,
        options: RunOptions,
        study_name: str,
        method_name: str | None,
        seeds: Sequence[int],
        initial_checkpoint: Checkpoint | None = None,
    ) -> None:
        """Every variant and seed fine-tunes `initial_checkpoint`, if one is given."""
        if initial_checkpoint:
            method_name = initial_checkpoint.method_name
        method_name = method_name or _find_method_with_study(study_name)
        method = get_method(method_name)
        if not method.ablation_studies:
            flag = "--init-from" if initial_checkpoint else "--method"
            raise InputError(f"--method={method_name} has no ablation studies. Omit {flag}.")
        if study_name not in method.ablation_studies:
            raise make_unknown_name_error("study", study_name, method.ablation_studies)
        self.study = study = method.ablation_studies[study_name]
        source = options.resolve_source(method_name, None)
        self.base_spec = base = create_run_spec(
            options, source, study.metrics, initial_checkpoint=initial_checkpoint
        )

        varied_keys = {key for variant in study.variants for key in variant.overrides}
        overridden_keys = list_differing_keys(base.default_model_config, base.config.model)
        if conflicts := sorted(f"model.{key}" for key in varied_keys.intersection(overridden_keys)):
            raise InputError(
                f"--study={study_name} varies {', '.join(conflicts)}, which --set cannot override."
            )
        # A variant lists its differences from the preset, and not from `initial_checkpoint`.
        preset_values = dict(flatten_mapping(asdict(method.presets[base.model_preset])))
        defaults = {key: preset_values[key] for key in varied_keys}
        # Seed-major order, so that an interrupted study has every variant of its first seeds.
        self.specs: list[RunSpec] = []
        for seed in seeds:
            for variant in study.variants:
                model_config = apply_overrides(base.config.model, {**defaults, **variant.overrides})
                config = replace(base.config, model=model_config)
                ablation = (study_name, variant.name)
                self.specs.append(replace(base, config=config, seed=seed, ablation=ablation))
        if initial_checkpoint:
            for spec in self.specs[: len(study.variants)]:
                _check_initial_checkpoint(spec)

    def run(self) -> AblationSummary:
        records = []
        for number, spec in enumerate(self.specs, start=1):
            logger.info(f"Run {number} of {len(self.specs)}: {spec.label}, seed {spec.seed}.")
            records.append(run_pipeline(spec))
        return compare_variants(self.study, records)


def _check_initial_checkpoint(spec: RunSpec) -> None:
    """Raise InputError, before any variant trains, if this one cannot load the initial weights."""
    assert spec.ablation
    job = spec.create_training_job()
    try:
        job.build_model(spec.splits.assets, spec.options.device_context, fresh=False)
    except InputError as error:
        study_name, variant_name = spec.ablation
        raise InputError(
            f"Variant {variant_name!r} of --study={study_name} cannot use --init-from: {error}"
        ) from error


def _find_method_with_study(study_name: str) -> str:
    # `get_method` would raise InputError for any method whose extra is not installed.
    method_by_study = {
        study: name for name in METHODS for study in resolve_class(name).ablation_studies
    }
    if study_name not in method_by_study:
        known_names = [*method_by_study, augmentation.STUDY_NAME]
        raise make_unknown_name_error("study", study_name, known_names)
    return method_by_study[study_name]
