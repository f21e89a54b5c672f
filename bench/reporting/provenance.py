"""Which generator a record measured, and whether several records are replicates of one."""

from collections.abc import Collection

from bench.evaluation.record import Record, is_legacy_record
from bench.methods import CONTROLS, METHODS


class Provenance:
    """An attribute is None if it does not apply, or if the record does not have it."""

    def __init__(self, record: Record) -> None:
        source, checkpoint = record.get("source") or {}, record["checkpoint"] or {}
        self.checkpoint_name = source.get("checkpoint_name")
        self.weights_hash = checkpoint.get("hash")
        # Identifies the generator's code, and the files that a generator class loads.
        self.source_id = source.get("identity")
        if not record["dataset"]:
            self.source_id = record["generated"]["hash"]
        elif not source and record["method"] in (*METHODS, *CONTROLS):
            self.source_id = record["method"]
        # Equal for trainings that differ only in their seed, given equal record configs.
        self.training_key = checkpoint.get("training_key")
        if record["log"] and not self.training_key:
            # The run trained the model, so the record's dataset and config describe the training.
            self.training_key = "legacy run" if is_legacy_record(record) else "run"
        # The directory name of the first plan's images is content-addressed.
        generated = next((plan.get("generated") for plan in record["plans"].values()), None)
        self.generated_key = generated["path"].name if generated and generated["path"] else None
        self.output_key = self.source_id, self.weights_hash, self.generated_key

    def has_same_output(self, other: "Provenance") -> bool:
        """Return whether two runs with one seed are known to have scored the same generator."""
        return bool(self.source_id or self.generated_key) and self.output_key == other.output_key


def are_replicates(provenances: Collection[Provenance]) -> bool:
    """Return whether `provenances`, one per seed, are known to differ only in that seed.

    They must share one set of weights, or each have its own from one training configuration.
    A mixture would count one training several times.
    """
    source_ids = {provenance.source_id for provenance in provenances}
    if len(source_ids) > 1 or None in source_ids:
        return False
    weights_count = len({provenance.weights_hash for provenance in provenances})
    training_keys = {provenance.training_key for provenance in provenances}
    has_one_configuration = len(training_keys) == 1 and None not in training_keys
    return weights_count == 1 or (weights_count == len(provenances) and has_one_configuration)
