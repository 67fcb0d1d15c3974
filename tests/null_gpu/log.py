"""Reads the null GPU's log, which has a JSON object on each line. The mock writes most, and notes.py the rest."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field

LAUNCHES = ("kernel", "product", "copy", "fill", "network")

# The names of sections.
UNLOGGED_STEP = "a step that is not logged"
RECORDED_STEP = "the recorded step"
PASSES = "forward and backward"
PROVOKED = "faults on purpose"


@dataclass(frozen=True)
class Operand:
    """Describes a tensor that an op reads or writes."""

    shape: tuple[int, ...]
    item_bytes: int
    items: int  # those that are touched, which for a broadcast or a part is less than the shape holds

    @property
    def bytes(self):
        return self.items * self.item_bytes

    @property
    def width(self):
        return self.shape[-1] if self.shape else 1

    @classmethod
    def of(cls, shape, item_bytes, items=None):
        return cls(tuple(shape), item_bytes, math.prod(shape) if items is None else items)


@dataclass(frozen=True)
class Op:
    """Describes one of torch's ops, such as "aten.mm", or a Triton kernel, such as "triton.attend"."""

    name: str
    inputs: tuple[Operand, ...] = ()
    outputs: tuple[Operand, ...] = ()
    numbers: dict[str, int] = field(default_factory=dict)  # a Triton kernel's integer arguments


@dataclass(frozen=True)
class Event:
    """Holds one line of the log. `call` is one of `LAUNCHES`, or one of these:

    - "record" and "wait": a stream records the CUDA event `handle`, or waits for it.
    - "replay": a stream runs the graph `handle`.
    - "sync": the host waits for the device.
    - "reserved": the device memory in use is now `bytes`.
    - "illegal", "unmodelled", "out of memory", "fallback" and "failed": what fails the rehearsal.
    - "begin" and "end": the bounds of the section `name`. If the section is an op, its end has `op`.
    - "skipped": a test that was not run.
    """

    call: str
    name: str = ""
    stream: int = 0
    graph: int = 0  # the one into which the call was captured, in place of running
    handle: int = 0
    blocks: int = 0
    flop: int = 0
    bytes: int = 0
    op: Op | None = None

    @property
    def is_launch(self):
        return self.call in LAUNCHES


def parse(lines):
    return [_event(**json.loads(line)) for line in lines]


def sections(events, name):
    """Returns the events inside each section of this name."""
    begins = [place for place, event in enumerate(events) if (event.call, event.name) == ("begin", name)]
    ends = [place for place, event in enumerate(events) if (event.call, event.name) == ("end", name)]
    return [events[begin + 1 : end] for begin, end in zip(begins, ends, strict=False)]  # a crash leaves one open


def in_context(events):
    """Yields each event with the names of the sections that are open, from the outermost."""
    names = ()
    for event in events:
        if event.call == "begin":
            names = (*names, event.name)
        yield event, names
        if event.call == "end":
            names = names[:-1]


def graphs(events):
    """Returns the events that each graph holds, by its handle."""
    held = defaultdict(list)
    for event in events:
        if event.graph:
            held[event.graph].append(event)
    return held


def _event(op=None, **fields):
    if op:
        operands = {side: tuple(Operand.of(**each) for each in op.get(side, ())) for side in ("inputs", "outputs")}
        op = Op(**op | operands)
    return Event(op=op, **fields)
