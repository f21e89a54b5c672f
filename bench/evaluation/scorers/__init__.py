"""The scorer functions that `MetricSpec.scorer` names. Each maps a `ScoringTask` to a `Score`."""
