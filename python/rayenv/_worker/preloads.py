"""Imports a template's preloads, and notices when one does what only a worker can do correctly.

A plain worker imports a module after Ray has set the variables for its accelerators and threads.
A template does not know those values yet, so a preload that may have used them cannot be forked.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import resource
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .env_dependencies import EVERYTHING, HARMLESS_LISTINGS, EnvDependencies, user_of_environ
from .hazards import mapped_files
from .imports import ImportWatcher
from .serializers import import_for_preloaded_libraries
from .threads import POOL_VARIABLES, ThreadPools, is_resizable, loaded_libraries
from .worker_imports import Preload

# Device variables that Ray's accelerator classes do not name: the extra variables that Ray sets for
# TPUs, and other names for the same devices.
DEVICE_VARIABLE = re.compile(
    r"_VISIBLE_(DEVICES|CORES|CHIPS|MODULES)$|^ONEAPI_DEVICE_SELECTOR$|^TPU_\w+_BOUNDS$"
)
# Programs that libraries run as they are imported, and whose output does not depend on the grant.
HARMLESS_PROGRAMS = {"file", "gcc", "git", "ld", "ldconfig", "lscpu", "objdump", "uname"}

SEEDS = "it seeds a random generator, which each fork seeds afresh"
SETS_THREADS = "it sets a thread count, which each worker's grant would replace"
RUNS_COMMAND = "it runs a command, which may depend on the worker's devices or thread count"
# Each item is a module, a function in the module, and the hazard of calling the function.
PER_WORKER_CALLS = (
    ("random", "seed", SEEDS),
    ("numpy.random", "seed", SEEDS),
    ("torch", "manual_seed", SEEDS),
    ("numexpr", "set_num_threads", SETS_THREADS),
    ("pyarrow", "set_cpu_count", SETS_THREADS),
    ("threadpoolctl", "threadpool_limits.__init__", SETS_THREADS),
    ("torch", "set_num_threads", SETS_THREADS),
)


def accelerator_variables() -> set[str]:
    from ray._private.accelerators import get_all_accelerator_managers

    names = set()
    for manager in get_all_accelerator_managers():
        # AMD's manager raises on a node where Ray could not set AMD's variable either.
        with contextlib.suppress(RuntimeError):
            names.add(manager.get_visible_accelerator_ids_env_var())
    return names


def page_faults_of_children() -> int:
    """Returns a count that grows whenever a child process has ended."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def refuse_node(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError("it calls Ray as it is imported, which only a worker can")


class Preloader:
    def __init__(self, reads: EnvDependencies, pools: ThreadPools) -> None:
        self.reads = reads
        self.pools = pools
        self.device_variables = accelerator_variables()
        self.hazards: list[str] = []
        self.unwatched_calls = list(PER_WORKER_CALLS)
        self.ran_harmless_program = False
        self.temporary_folders: list[str] = []
        self.undo = contextlib.ExitStack()
        self.loaded: list[Preload] = []
        self.variables_written: set[str] = set()

    def load(self, name: str) -> str:
        """Imports a module. Returns why each worker has to import the module itself, or ""."""
        interposer = self.reads.interposer
        interposer.collect()
        earlier_reads, earlier_faults = len(interposer.variable_reads), page_faults_of_children()
        self.loaded.append(Preload(name, set(), set()))
        with self.watching():
            earlier_modules = set(sys.modules)
            importlib.import_module(name)
            import_for_preloaded_libraries()
        self.loaded[-1].modules = sys.modules.keys() - earlier_modules
        interposer.collect()
        mappings = mapped_files()
        for variable, caller in interposer.variable_reads[earlier_reads:]:
            paths = (each.path for each in mappings if each.start <= caller < each.end)
            self.check_read(variable, next(paths, "compiled code"))
        if page_faults_of_children() != earlier_faults and not self.ran_harmless_program:
            self.hazards.append(RUNS_COMMAND)
        for folder in filter(os.path.isdir, self.temporary_folders):
            shutil.rmtree(folder, ignore_errors=True)
            self.hazards.append(f"it has a temporary folder, {folder}, which all forks would share")
        return next(iter(self.hazards), "")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        import subprocess
        import tempfile

        import ray._private.node

        self.unwatched_calls = list(PER_WORKER_CALLS)
        self.ran_harmless_program = False
        with self.undo:
            self.replace(self.reads.watched, "listener", self)
            self.replace(ray._private.node.Node, "__init__", refuse_node)
            self.after_calls(tempfile, "mkdtemp", self.on_temporary_folder)
            self.after_calls(subprocess.Popen, "__init__", self.on_command)
            self.after_calls(os, "system", lambda *_: self.hazards.append(RUNS_COMMAND))
            modules = {module for module, _, _ in PER_WORKER_CALLS}
            watcher = ImportWatcher(modules, lambda _: self.watch_loaded_modules())
            self.undo.callback(watcher.remove)
            self.watch_loaded_modules()
            yield

    def replace(self, owner: object, name: str, replacement: object) -> None:
        """Replaces an attribute until watching() ends. If a preload replaces it too, that stays."""
        original = getattr(owner, name)

        def restore() -> None:
            if getattr(owner, name) is replacement:
                setattr(owner, name, original)

        setattr(owner, name, replacement)
        self.undo.callback(restore)

    def after_calls(self, owner: object, name: str, callback: Callable[..., None]) -> None:
        """The callback gets the call's result, its arguments and its keyword arguments."""
        function = getattr(owner, name)

        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if self.reads.watched.listener is self:  # A preload may keep this wrapper.
                callback(result, args, kwargs)
            return result

        self.replace(owner, name, watched)

    def watch_loaded_modules(self) -> None:
        for call in list(self.unwatched_calls):
            module, function, hazard = call
            *path, name = function.split(".")
            with contextlib.suppress(KeyError, AttributeError):  # The module has not loaded yet.
                owner = functools.reduce(getattr, path, sys.modules[module])
                self.after_calls(owner, name, lambda *_, hazard=hazard: self.hazards.append(hazard))
                self.unwatched_calls.remove(call)

    def on_temporary_folder(self, folder: str, args: object, kwargs: object) -> None:
        self.temporary_folders.append(folder)

    def on_command(self, result: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        words = args[0].args
        has_words = isinstance(words, (list, tuple)) and not kwargs.get("shell")
        if not has_words or os.path.basename(os.fsdecode(words[0])) not in HARMLESS_PROGRAMS:
            self.hazards.append(RUNS_COMMAND)
        self.ran_harmless_program = True
        if kwargs.get("env") is None:
            self.reads.names.add(EVERYTHING)

    def is_device_variable(self, name: str) -> bool:
        return name in self.device_variables or bool(DEVICE_VARIABLE.search(name))

    def check_read(self, name: str, reader_path: str) -> None:
        if name not in POOL_VARIABLES or not is_resizable(reader_path):
            self.loaded[-1].variables.add(name)
        if self.is_device_variable(name):
            self.hazards.append(f"it has read {name}, which Ray sets for each worker")
        elif name in self.pools.lease_variables and not is_resizable(reader_path):
            self.hazards.append(f"{reader_path} has read {name}, which Ray sets for each worker")

    def on_read(self, name: str) -> None:
        frame = user_of_environ()
        if frame.f_globals.get("__name__") not in HARMLESS_LISTINGS:
            self.reads.on_read(name)
            self.check_read(name, frame.f_code.co_filename)

    def on_write(self, name: str) -> None:
        self.reads.on_write(name)
        self.loaded[-1].variables.add(name)
        self.variables_written.add(name)
        if self.is_device_variable(name):
            self.hazards.append(f"it has changed {name}, which Ray sets for each worker")
        elif name in POOL_VARIABLES and any(map(is_resizable, loaded_libraries())):
            self.hazards.append(f"it has changed {name} after a library had loaded its pool")
        self.pools.lease_variables.discard(name)

    def on_listing(self) -> None:
        module = user_of_environ().f_globals.get("__name__", "")
        if module in HARMLESS_LISTINGS:
            self.reads.names.add(HARMLESS_LISTINGS[module])
            self.loaded[-1].variables.update({HARMLESS_LISTINGS[module]} - {EVERYTHING})
        else:
            self.hazards.append(
                f"{module} has gone through all variables, some of which Ray sets for each worker"
            )
