import pytest


@pytest.fixture
def run_benchmark(run_cli, tiny_dataset, local_weight_flags, tmp_path):
    """Return a function that calls `htgbench run` on the tiny dataset."""
    common_flags = (f"--dataset={tiny_dataset}", "--preset=smoke", f"--results={tmp_path}/results")

    def run_command(*flags, metrics="hwd", **options):
        metric_flags = (f"--metrics={metrics}", *local_weight_flags)
        return run_cli("run", *common_flags, *metric_flags, *flags, **options)

    return run_command
