"""Lets code run whose shapes and loops depend on masks and indices, by computing those on the host."""

import ctypes

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class ComputeIntegersOnHost(TorchDispatchMode):
    """Runs each op through CUDA's own dispatch and checks, and then computes its integer results on the host.

    Floats that reach the host are 1, since callers divide by them. Integers that follow from floats are constants.
    """

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        options = options or {}
        if op.has_kernel_for_dispatch_key(_COMPOSITE):  # inference mode leaves these whole, such as `to` and `item`
            with self:
                return op._op_dk(_COMPOSITE, *arguments, **options)
        # Each of these would read the device from C++, and so get zeros.
        if op in (aten.nonzero.default, aten.unique_dim.default):
            computed = op(_on_host(arguments[0]), *arguments[1:], **options)
            return tree_map_only(torch.Tensor, lambda each: each.contiguous().to(arguments[0].device), computed)
        if op is aten._local_scalar_dense.default and not arguments[0].is_floating_point():
            return _on_host(arguments[0]).item()
        if op is aten.segment_reduce.default:
            return op(*arguments, **options | {"unsafe": True})
        if op in (aten.index.Tensor, aten.index_put.default, aten.index_put_.default):
            arguments = (arguments[0], _without_masks(arguments[1]), *arguments[2:])

        result = op(*arguments, **options)
        if not op.is_view and "empty" not in str(op):
            _fill_in(_tensors(result), op, arguments, options)
        return result


def _fill_in(results, op, arguments, options):
    given = _tensors((arguments, options))
    if not any(each.is_cuda for each in (*given, *results)):
        return
    if any(each.is_floating_point() for each in (*given, *results)):
        for result in results:
            if not result.is_floating_point():
                _on_host(result).fill_(_last_choice(given[0], result) if op is aten.argmax.default else 0)
            elif result.is_cpu:
                result.fill_(1)
    elif results:
        arguments, options = tree_map_only(torch.Tensor, _on_host, (arguments, options))
        computed = op(*arguments, **options | ({"device": "cpu"} if "device" in options else {}))
        for result, values in zip(results, _tensors(computed), strict=True):
            _on_host(result).copy_(values)


def _last_choice(scores, choices):
    """Returns the last index as an argmax. The last token is not special, so a reply runs to its full length."""
    return scores.numel() // max(1, choices.numel()) - 1


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _without_masks(indices):
    plain = []
    for index in indices:
        if index is not None and index.dtype == torch.bool:
            plain += [places.to(index.device) for places in _on_host(index).nonzero(as_tuple=True)]
        else:
            plain.append(index)
    return plain


def _on_host(tensor):
    """Returns a CPU tensor on the same memory, since the null GPU's is the host's."""
    if not tensor.is_cuda:
        return tensor
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    storage = tensor.untyped_storage()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    flat = torch.frombuffer(memory, dtype=tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
