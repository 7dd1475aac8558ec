"""Makes Ray register its serializers for a library only once the worker has imported that library.

At a worker's first argument or result, Ray imports pyarrow (with NumPy), pydantic and starlette,
only to register serializers for their classes. That takes several times as long as a fork's whole
start. The template cannot import them instead, since user code may first set their variables or
change sys.path. No object of those classes can exist before its library has been imported.

Two threads can fail if they import parts of such a library at once for the first time. In stock
Ray the imports are already done, so all registrations run before a second thread runs user code.
They also run before a fork, whose child may be a sandbox in which the imports would fail.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from typing import Any, NamedTuple

from .imports import ImportWatcher, SingleImports
from .reporter import CheckedMethod


class Registration(NamedTuple):
    library: str
    module: str  # The Ray module that defines the function.
    function: str

    def is_due(self) -> bool:
        # Ray's module may be importing the library at its top, and not have the function yet.
        module = sys.modules.get(self.module)
        return self.library in sys.modules and (module is None or hasattr(module, self.function))

    def run(self, context: object) -> None:
        getattr(importlib.import_module(self.module), self.function)(context)


REGISTRATIONS = (
    Registration("pydantic", "ray._common.pydantic_compat", "register_pydantic_serializers"),
    Registration("starlette", "ray.util.serialization_addons", "register_starlette_serializer"),
    Registration(
        "pyarrow", "ray._private.arrow_serialization", "_register_custom_datasets_serializers"
    ),
)
# The packages that the registrations import, and that cannot be imported twice.
COMPILED_PACKAGES = {"numpy", "pyarrow", "pydantic_core"}


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def has_user_threads() -> bool:
    """Ignores Ray's thread that only collects garbage."""
    others = set(threading.enumerate()) - {threading.main_thread()}
    return any(type(thread).__name__ != "PythonGCThread" for thread in others)


class PendingRegistrations:
    def __init__(self, context: object) -> None:
        self.context = context
        self.pending = dict.fromkeys(REGISTRATIONS, True)
        names = {name for each in REGISTRATIONS for name in (each.library, each.module)}
        ImportWatcher(names, lambda _: self.run_due())
        SingleImports(COMPILED_PACKAGES)
        os.register_at_fork(before=self.run_all)
        self.finish_before_other_threads()

    def finish_before_other_threads(self) -> None:
        from ray._private.function_manager import FunctionActorManager

        start, lock = threading.Thread.start, threading.RLock()

        @functools.wraps(start)
        def start_after_imports(thread: threading.Thread) -> None:
            if threading.main_thread().is_alive():  # Imports can fail once Python is exiting.
                self.run_all()
            start(thread)

        def check_thread() -> None:
            if not is_main_thread():
                with lock:  # The other threads wait until the imports are done.
                    self.run_all()

        threading.Thread.start = start_after_imports  # type: ignore[method-assign,assignment]
        # Ray's compiled code starts a threaded actor's threads, which call this before each method.
        CheckedMethod.add(FunctionActorManager, "get_execution_info", check_thread)

    def run_all(self) -> None:
        for registration in REGISTRATIONS:
            if self.pending.pop(registration, False):
                registration.run(self.context)

    def run_due(self) -> None:
        for registration in REGISTRATIONS:
            # pop() lets only one thread, and only the outermost nested import, run a registration.
            if registration.is_due() and self.pending.pop(registration, False):
                registration.run(self.context)


def defer_registrations() -> None:
    """Does nothing under a Ray that registers more than REGISTRATIONS lists."""
    from ray.util import serialization_addons

    register_all = serialization_addons.apply
    known = {"sys", "platform", *(name for each in REGISTRATIONS for name in each)}
    used = set(register_all.__code__.co_names)
    if not {each.function for each in REGISTRATIONS} <= used <= known:
        return

    def register_later(context: object) -> None:
        serialization_addons.apply = register_all
        if is_main_thread() and not has_user_threads():
            PendingRegistrations(context).run_due()
        else:
            register_all(context)

    serialization_addons.apply = register_later


class IgnoredContext:
    """Replaces Ray's SerializationContext, and registers nothing."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: None


def import_for_preloaded_libraries() -> None:
    """Imports the modules that each worker's registrations would, for the preloaded libraries."""
    for registration in REGISTRATIONS:
        if registration.is_due():
            registration.run(IgnoredContext())
