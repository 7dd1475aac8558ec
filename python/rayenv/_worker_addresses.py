"""Gives each forked actor an address of its own.

The forks of a template allocate alike, so every actor would have the same id(self). Some programs
put that number in a file's name or a seed.
"""

from __future__ import annotations

import functools
import random
from typing import Any

PADDING_BITS = 13


class Padding:
    """Its instances take the memory that an actor's instance would get next."""


def vary_actor_address() -> None:
    from ray._private.function_manager import FunctionActorManager

    load = FunctionActorManager.load_actor_class
    kept: list[Padding] = []

    # Python reuses the block that it freed last, so padding that is made any earlier has no effect.
    @functools.wraps(load)
    def load_and_pad(*args: Any, **kwargs: Any) -> Any:
        actor_class = load(*args, **kwargs)
        if not kept:
            count = 1 + random.SystemRandom().getrandbits(PADDING_BITS)
            kept.extend([Padding() for _ in range(count)])
        return actor_class

    FunctionActorManager.load_actor_class = load_and_pad
