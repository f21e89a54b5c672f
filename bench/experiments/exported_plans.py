"""Scoring external images that were generated for plans that release 0.1.0 exported."""

from dataclasses import replace

from bench.data.dataset import build_version_1_train_set
from bench.experiments.spec import RunSpec
from bench.generation.sources.external import ExternalSource
from bench.support.logging import logger


def match_exported_plans(spec: RunSpec) -> RunSpec:
    """Return `spec` with the plans of preprocessing version 1, if its images are named for those.

    A task's name includes its plan's hash, which depends on the preprocessing version. Scoring
    always uses the current version.
    """
    source, dataset = spec.source, spec.splits.dataset
    if not isinstance(source, ExternalSource) or any(map(source.has_images_for, spec.plans)):
        return spec
    train_set = build_version_1_train_set([*dataset.train, *dataset.blank_train_samples])
    legacy_dataset = replace(dataset, train=train_set, test=dataset.test.to_version_1())
    legacy_spec = replace(spec, splits=replace(spec.splits, dataset=legacy_dataset, _plans={}))
    if not any(map(source.has_images_for, legacy_spec.plans)):
        return spec
    logger.info("These images match plans that htgbench 0.1.0 exported, so those plans are scored.")
    return legacy_spec
