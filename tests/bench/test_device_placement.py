"""Training and inference on a simulated device: no tensor is left on the CPU."""

import pytest
import torch

from bench.generation.inference_layers import optimize_for_inference
from bench.methods import METHODS
from bench.support.device import DeviceContext
from bench.training.step_context import TrainerStepContext, run_train_step
from tests.baselines.helpers import build_smoke_model, make_smoke_batch
from tests.baselines.test_gan_steps import PAPER_SETTINGS
from tests.diffbrush.test_sampling import TEXTS, compute_max_difference, make_requests
from tests.simulated_device import DEVICE, call_without_inference_mode, simulate_device

CPU = DeviceContext.create("cpu")
MODELS = [
    *(pytest.param(method, {}, id=method) for method in METHODS),
    *(pytest.param(*item, id=f"{item[0]}-paper") for item in PAPER_SETTINGS.items()),
]


class SimulatedStepContext(TrainerStepContext):
    device = DEVICE


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.ones(3)]),
        lambda x: torch.ones(3)[x],
        lambda x: x.numpy(),
    ],
)
def test_simulated_device_rejects_cpu_tensors(function):
    with simulate_device():
        inputs = torch.arange(3, device=DEVICE)
        assert (inputs[torch.tensor([2, 1])] * torch.tensor(2)).tolist() == [4, 2]
        with pytest.raises((RuntimeError, TypeError)):
            function(inputs)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "overrides"), MODELS)
def test_every_phase_trains_on_the_device(method, overrides):
    model = build_smoke_model(method, **overrides)
    with simulate_device():
        for phase in model.to(DEVICE).build_phases():
            batch = make_smoke_batch(model, phase.shots)
            batch.encoded.update({key: tensor.cpu() for key, tensor in batch.encoded.items()})
            for step in range(phase.cycle_length):
                losses = run_train_step(phase, batch, SimulatedStepContext(step, CPU))
                assert all(loss.device == DEVICE and loss.isfinite() for loss in losses.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "overrides"), [*MODELS, ("diffbrush", {"solver": "dpm++", "guidance": 2.0})]
)
def test_device_generates_the_images_of_the_cpu(method, overrides):
    model, requests = build_smoke_model(method, **overrides), make_requests(TEXTS[:3])
    expected = model.generate(requests)
    with simulate_device():
        for module in model.to(DEVICE).get_optimizable_modules():
            optimize_for_inference(module, torch.float32)
        actual = call_without_inference_mode(model.generate, requests)
    assert compute_max_difference(actual, expected) <= 1
