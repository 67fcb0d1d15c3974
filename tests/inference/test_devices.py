"""No tensor that is left on the CPU meets one on the model's device.

The meta device cannot show this, since decoding reads values. So a device is simulated, with a GPU's rules.
"""

from dataclasses import fields

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from dbert.inference.settings import Decoding
from tests.inference.calls import CALLS, DECODINGS, same_as

CPU, DEVICE = torch.device("cpu"), torch.device("privateuseone")


def is_on_device(value):
    return getattr(value, "is_on_device", False)


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def put_on_device(values):
    for tensor in tensors_in(values):
        tensor.is_on_device = True
    return values


class SimulatedDevice(TorchFunctionMode):
    """Tensors that are sent to `DEVICE` stay on the CPU with a mark, which passes to all that is made of them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        inputs = args, kwargs or {}
        if function == Tensor.device.__get__:
            return DEVICE if is_on_device(args[0]) else CPU
        target = CPU if function is Tensor.cpu else None
        target = next((value for value in tree_leaves(inputs) if isinstance(value, torch.device)), target)
        if target:
            args, kwargs = tree_map(lambda value: CPU if isinstance(value, torch.device) else value, inputs)
            result = function(*args, **kwargs).clone()
            return put_on_device(result) if target == DEVICE else result
        if not any(map(is_on_device, tensors_in(inputs))):
            return function(*args, **inputs[1])

        # A GPU takes indices and scalars from the CPU, and gives numpy nothing.
        operands = (args[0], args[2:]) if function in (Tensor.__getitem__, Tensor.__setitem__) else inputs
        strays = [tensor for tensor in tensors_in(operands) if tensor.dim() and not is_on_device(tensor)]
        if strays or function in (Tensor.numpy, Tensor.__array__):
            raise RuntimeError(f"{function.__name__} mixes the CPU and the device")
        return put_on_device(function(*args, **inputs[1]))


@pytest.mark.parametrize(("make", "call"), CALLS.values(), ids=CALLS)
def test_another_device_gives_the_result_of_the_cpu(make, call):
    holder = make()
    expected = call(holder)
    put_on_device([*holder.model.parameters(), *holder.model.buffers()])
    with SimulatedDevice():
        assert holder.model.device == DEVICE
        actual = call(holder)
    assert actual == same_as(expected)


def test_every_decoding_setting_is_tried():
    assert {name for decoding in DECODINGS.values() for name in decoding} == {field.name for field in fields(Decoding)}
