"""Helps to run Ray's worker script as if Python had been started on it."""

from __future__ import annotations

import contextlib
import gc
import sys
import types
from collections.abc import Iterator


def flag(name: str) -> str:
    values = (arg.partition("=")[2] for arg in sys.argv if arg.startswith(f"--{name}="))
    return next(values, "")


def set_arguments(arguments: list[str]) -> None:
    """Makes sys.argv and sys.orig_argv look as if Python had been started on Ray's script."""
    sys.orig_argv[-len(sys.argv) :] = arguments
    sys.argv[:] = arguments


def hide_own_modules() -> None:
    """Hides rayenv's modules, so that a task sees the same sys.modules as under Ray's agent."""
    # Going through all of sys.modules would make a fork copy each page that holds a name.
    if package := sys.modules.pop("_rayenv", None):
        for name in vars(package):
            sys.modules.pop(f"_rayenv.{name}", None)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing Ray makes almost no garbage, yet collection takes a tenth of a worker's start."""
    was_enabled = gc.isenabled()
    gc.disable()
    yield
    if not gc.get_freeze_count():
        # These two calls move every object to the oldest generation, without visiting any.
        gc.freeze()
        gc.unfreeze()
    if was_enabled:
        gc.enable()


@contextlib.contextmanager
def collector_slowed() -> Iterator[None]:
    """Full collections take a fifth of a large library's import. A preload may make garbage, or
    change the collector's settings, so the collector is not switched off."""
    usual, slowed = gc.get_threshold()[0], 100_000
    gc.set_threshold(slowed)
    yield
    if gc.get_threshold()[0] == slowed:
        gc.set_threshold(usual)


def compile_script(path: str) -> types.CodeType:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)
