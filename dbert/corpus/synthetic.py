"""Generates the demo's synthetic corpus from templates and random choices. It holds no real dialogue.

Replies repeat a name, a dish or a city from earlier turns, so a model that ignores the context cannot get them right.
"""

import random
from collections.abc import Iterator

_CHOICES = {
    "name": ["ada", "ben", "cleo", "dev"],
    "dish": ["soup", "rice", "pizza", "curry"],
    "city": ["seoul", "lima", "cairo", "oslo"],
}
_GREETING = ("i am {name}", "hello {name}")
_FACTS = [
    (("{dish} please", "one {dish}"), ("what did i order", "you ordered {dish}")),
    (("i live in {city}", "lovely {city}"), ("where do i live", "in {city}")),
]
_FAREWELL = ("goodbye", "see you {name}")


def synthetic_dialogues(count: int, seed: int = 0) -> Iterator[list[str]]:
    choose = random.Random(seed).choice
    for _ in range(count):
        slots = {slot: choose(words) for slot, words in _CHOICES.items()}
        statement, question = choose(_FACTS)
        yield [turn.format(**slots) for turn in (*_GREETING, *statement, *choose([question, _FAREWELL]))]
