"""A second device on a CPU, which rejects the mixtures of devices that CUDA rejects.

`FakeTensorMode` cannot backpropagate on CUDA without a GPU, and has no values for a model to read.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
_INDEXING_OPERATORS = {"index", "index_put", "index_put_", "_index_put_impl_"}


class DeviceTensor(torch.Tensor):
    """Reports `DEVICE`, and stores its values in the CPU tensor `host_tensor`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host_tensor):
        layout = host_tensor.shape, host_tensor.stride(), host_tensor.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=host_tensor.dtype, device=DEVICE)
        tensor.host_tensor = host_tensor
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run_operator(operator, args, kwargs or {})


def _run_operator(operator, args, kwargs):
    name = operator.overloadpacket.__name__
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    is_on_device = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
    assert all(t.is_cpu or isinstance(t, DeviceTensor) for t in tensors), "a tensor has no values"
    checked = args[:1] if name in _INDEXING_OPERATORS else tensors  # Indices may be on the host.
    if is_on_device and name != "copy_" and any(t.is_cpu and t.ndim for t in checked):
        raise RuntimeError(f"{operator} received tensors on both the CPU and the device")
    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda t: t.host_tensor, (args, kwargs))
    if kwargs.get("device") is not None:
        is_on_device, host_kwargs["device"] = kwargs["device"] == DEVICE, torch.device("cpu")
    result = operator(*host_args, **host_kwargs)
    if not is_on_device or (name == "copy_" and args[0].is_cpu):
        return result
    result = tree_map_only(torch.Tensor, DeviceTensor, result)
    return result if result is None else return_and_correct_aliasing(operator, args, kwargs, result)


class _OperatorMode(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _run_operator(operator, args, kwargs or {})


class _FunctionMode(TorchFunctionMode):
    """Handles the transfers that are not operators."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.tensor and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if function is torch.Tensor.__getitem__ and isinstance(args[1], list):
            return args[0][torch.tensor(args[1])]
        if function is torch.Tensor.tolist:
            return args[0].cpu().tolist()
        return function(*args, **kwargs)


def _create_cpu_autocast(device_type, *args, **kwargs):
    return torch.amp.autocast("cpu", *args, **kwargs)


@contextmanager
def simulate_device():
    """Give values to the tensors on `DEVICE`. Inference mode is not supported."""
    allow_fused_adam = mock.patch("torch.optim.adam._device_dtype_check_for_fused")
    allow_autocast = mock.patch("torch.autocast", _create_cpu_autocast)
    with allow_fused_adam, allow_autocast, _FunctionMode(), _OperatorMode():
        yield


@torch.no_grad()
def call_without_inference_mode(method, *args):
    """Call a bound method that has the decorator `torch.inference_mode`."""
    return method.__wrapped__(method.__self__, *args)
