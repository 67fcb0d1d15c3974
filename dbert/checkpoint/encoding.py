"""Writes safetensors while training runs in another thread.

The library's `save` holds the GIL through two copies of all the data, which stops training for as long. Its
`save_file` does not, but would need room for a checkpoint on each node's own disk.
"""

import io
import json
from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np
from torch import Tensor


def as_safetensors(tensors: Mapping[str, Tensor]) -> bytes:
    """The tensors must be fp32, and on the host."""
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
