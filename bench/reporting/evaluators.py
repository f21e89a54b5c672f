"""Detecting separately trained evaluation models behind scores that have equal signatures.

Legacy signatures have no `evaluator`, and neither has that of `cer` or `wer`, whose recogniser is
trained per method. The model trained on real lines still determines its real-data baseline.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bench.evaluation.record import parse_signature

Evidence = dict[str, str | float]
"""By signature, a value that depends only on the evaluation model trained on real lines."""


@dataclass
class _Cluster:
    """Records whose evidence is consistent with a single set of weights."""

    evidence: Evidence = field(default_factory=dict)
    record_indices: list[int] = field(default_factory=list)

    def is_consistent_with(self, evidence: Evidence) -> bool:
        return all(self.evidence.get(key, value) == value for key, value in evidence.items())


def get_evidence(scores: Iterable[Mapping[str, Any]]) -> dict[str, Evidence]:
    """Return the evidence in a record's `scores` by training config (`judge` in a signature)."""
    evidence_by_config: dict[str, Evidence] = {}
    for score in scores:
        if config_hash := parse_signature(score["signature"]).get("judge"):
            evidence = evidence_by_config.setdefault(config_hash, {})
            key = "|".join(p for p in score["signature"].split("|") if "evaluator:" not in p)
            if "evaluator" in score:
                evidence[key] = str(score["evaluator"])
            elif score["floor"]:
                evidence[key] = float(score["floor"]["real"])
    return evidence_by_config


def infer_evaluators(evidence_by_record: Sequence[dict[str, Evidence]]) -> list[dict[str, str]]:
    """Return each record's evaluator ID by config hash, where the evidence conflicts."""
    clusters_by_config: dict[str, list[_Cluster]] = defaultdict(list)
    observations = [
        (index, config_hash, evidence)
        for index, evidence_by_config in enumerate(evidence_by_record)
        for config_hash, evidence in evidence_by_config.items()
    ]
    # A record with little evidence may fit several clusters, so assign it last, to the largest.
    for index, config_hash, evidence in sorted(observations, key=lambda row: -len(row[2])):
        clusters = clusters_by_config[config_hash]
        consistent = [cluster for cluster in clusters if cluster.is_consistent_with(evidence)]
        cluster = max(consistent, key=lambda c: len(c.record_indices), default=_Cluster())
        if not consistent:
            clusters.append(cluster)
        cluster.evidence |= evidence
        cluster.record_indices.append(index)
    evaluator_ids: list[dict[str, str]] = [{} for _ in evidence_by_record]
    for config_hash, clusters in clusters_by_config.items():
        for number, cluster in enumerate(clusters if len(clusters) > 1 else (), start=1):
            for index in cluster.record_indices:
                evaluator_ids[index][config_hash] = f"inferred-{number}"
    return evaluator_ids


def add_evaluator(signature: str, evaluator_ids: dict[str, str]) -> str:
    """Append the inferred evaluator ID to `signature`, unless it has a recorded one."""
    parts = parse_signature(signature)
    if "evaluator" in parts or parts.get("judge") not in evaluator_ids:
        return signature
    return f"{signature}|evaluator:{evaluator_ids[parts['judge']]}"
