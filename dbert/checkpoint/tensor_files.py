"""Writes safetensors while training runs in another thread, and reads single tensors from a file at a URL.

The library's `save` holds the GIL through two copies of all the data, which stops training for as long. Its
`save_file` does not, but would need room for a checkpoint on each node's own disk, as would its `safe_open`.
"""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from dbert.storage import Location


def as_safetensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Returns the bytes of a safetensors file. The tensors must be fp32, and on the host."""
    offsets = [0, *accumulate(tensor.nbytes for tensor in tensors.values())]
    entries = {
        name: {"dtype": "F32", "shape": tensor.shape, "data_offsets": span}
        for (name, tensor), span in zip(tensors.items(), pairwise(offsets), strict=True)
    }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)  # aligns the data
    head = len(header).to_bytes(8, "little") + header

    file = io.BytesIO(bytes(len(head) + offsets[-1]))  # the one way to fill a `bytes` in place
    file.write(head)
    if tensors:
        values = [tensor.detach().numpy().ravel() for tensor in tensors.values()]
        np.concatenate(values, out=np.frombuffer(file.getbuffer(), "<f4", offset=len(head)), casting="no")
    return file.getvalue()


def read_tensors(file: Location, names: Iterable[str]) -> Iterator[Tensor]:
    """Yields the named tensors of a file that `as_safetensors` wrote, with one range request for each."""
    data_start = 8 + int.from_bytes(file.read(0, 8), "little")
    entries = json.loads(file.read(8, data_start))
    for name in names:
        start, stop = (data_start + offset for offset in entries[name]["data_offsets"])
        yield torch.tensor(np.frombuffer(file.read(start, stop), "<f4")).view(entries[name]["shape"])
