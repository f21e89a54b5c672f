import pytest


@pytest.fixture
def skip_loss_curves(monkeypatch):
    """Do not draw losses.png, which takes longer than a training of a few steps."""
    for module in ("bench.experiments.pipeline", "bench.reporting.plots.loss_curves"):
        monkeypatch.setattr(f"{module}.draw_loss_curves", lambda *_: None)
