"""Gives each forked actor a different memory address.

The forks of a template allocate memory identically, so every actor would have the same id(self).
Some programs put that number in a file's name or a seed.
"""

from __future__ import annotations

import functools
import random
from collections import OrderedDict, defaultdict, deque
from typing import Any

PADDING_BITS = 13
# The size of an instance follows from the built-in type that its class derives from.
BASES = (object, dict, list, set, OrderedDict, defaultdict, deque)


def make_padding(actor_class: type) -> list[object]:
    """Returns objects that occupy the memory which the class's next instance would get."""
    base: Any = next(each for each in actor_class.__mro__ if each in BASES)
    padding_class = type("Padding", (base,), {})
    count = 1 + random.SystemRandom().getrandbits(PADDING_BITS)
    return [base.__new__(padding_class) for _ in range(count)]


def vary_actor_address() -> None:
    from ray._private.function_manager import FunctionActorManager

    load = FunctionActorManager.load_actor_class
    kept: list[object] = []

    # Python reuses the block that it freed last, so padding that is made any earlier has no effect.
    @functools.wraps(load)
    def load_and_pad(*args: Any, **kwargs: Any) -> Any:
        actor_class = load(*args, **kwargs)
        if not kept:
            kept.extend(make_padding(actor_class))
        return actor_class

    FunctionActorManager.load_actor_class = load_and_pad
