"""Notes the arguments of each op and each Triton kernel in the log, around its launches."""

import math
import re
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import torch
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime.jit import JITFunction

from tests.null_gpu.notes import note

aten = torch.ops.aten

# A lookup's gradient is added to new zeros: in place, unless autograd sees a dispatch mode.
_IN_PLACE = {aten.index_add.default: aten.index_add_.default, aten.scatter_add.default: aten.scatter_add_.default}
_CUDA = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
_plain_compiled_run, _plain_jit_run = CachingAutotuner.run, JITFunction.run


@contextmanager
def recording():
    with patch.object(CachingAutotuner, "run", _run_compiled), patch.object(JITFunction, "run", _run_jit), _Recorder():
        yield


class _Recorder(TorchDispatchMode):
    _zeros = None

    @classmethod
    def ignore_compile_internals(cls):
        return True  # or compiled layers would run eagerly

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if op in _IN_PLACE and arguments[0] is self._zeros:
            op = _IN_PLACE[op]
        name = str(op.overloadpacket)
        note("begin", name=name)
        if op.namespace == "dbert":  # its body may call torch's ops beside its own kernel
            with self:
                result = op.redispatch(_CUDA, *arguments, **options or {})
        else:
            result = op(*arguments, **options or {})
        self._zeros = result if op is aten.new_zeros.default else None
        note("end", name=name, op={"name": name, "inputs": _operands(arguments), "outputs": _operands(result)})
        return result


def _run_compiled(kernel, *arguments, **options):
    """Records an Inductor kernel, taking it to touch one item of a buffer for each point and each index expression."""
    if kernel.custom_kernel:  # written by hand, and only launched by Inductor
        named = dict(zip(kernel.triton_meta["signature"], arguments, strict=False)) | kernel.launchers[0].config.kwargs
        with _jit_kernel(kernel.fn.__name__, kernel.triton_meta["constants"] | named):
            return _plain_compiled_run(kernel, *arguments, **options)
    named = dict(zip(kernel.triton_meta["signature"], arguments, strict=False))
    sizes = [size for name, size in named.items() if re.fullmatch(r"([xyz]|r\d_)numel", name)]
    points = math.prod(sizes) if sizes else math.inf

    def accessed(verbs):
        ways = {name: _ways_to_index(kernel.fn.src, verbs, name) for name, each in named.items() if _is_tensor(each)}
        return [_operand(named[name], count * points) for name, count in ways.items() if count]

    with _kernel(kernel.fn.__name__, inputs=accessed("load|atomic_add"), outputs=accessed("store|atomic_add")):
        return _plain_compiled_run(kernel, *arguments, **options)


def _run_jit(kernel, *arguments, **options):
    with _jit_kernel(kernel.__name__, dict(zip(kernel.arg_names, arguments, strict=False)) | options):
        return _plain_jit_run(kernel, *arguments, **options)


def _jit_kernel(name, named):
    """Records a handwritten Triton kernel, taking it to read or write each of its views once."""
    views = {(each.data_ptr(), each.shape, each.stride()): each for each in named.values() if _is_tensor(each)}
    numbers = {key: each for key, each in named.items() if isinstance(each, int)}
    return _kernel(name, inputs=_operands(list(views.values())), numbers=numbers)


@contextmanager
def _kernel(name, **op):
    name = f"triton.{name}"
    note("begin", name=name)
    yield
    note("end", name=name, op={"name": name, **op})


@cache
def _ways_to_index(source, verbs, pointer):
    return len(set(re.findall(rf"tl\.(?:{verbs})\({pointer}\b(.*?\)|.*?), ", source)))


def _operands(tree):
    return [_operand(each) for each in tree_leaves(tree) if _is_tensor(each)]


def _operand(tensor, most_items=math.inf):
    distinct = math.prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return {"shape": tensor.shape, "item_bytes": tensor.element_size(), "items": min(distinct, most_items)}


def _is_tensor(value):
    return isinstance(value, torch.Tensor)
