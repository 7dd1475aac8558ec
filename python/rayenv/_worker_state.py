"""What libraries set up at import, and each fork needs for itself: seeds and thread pools."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterator

from ._worker_hazards import read_text

THREADS = "OMP_NUM_THREADS"
OPENBLAS_SETTERS = tuple(
    f"{prefix}openblas_set_num_threads{suffix}"
    for prefix in ("", "scipy_")
    for suffix in ("", "64_", "_64")
)
# Part of a library's file name, the functions that may resize its pool, and variables that win.
POOLS = (
    ("openblas", OPENBLAS_SETTERS, ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS")),
    ("libmkl_rt", ("MKL_Set_Num_Threads",), ("MKL_NUM_THREADS",)),
    ("libgomp", ("omp_set_num_threads",), ()),
    ("libiomp", ("omp_set_num_threads",), ()),
    ("libomp", ("omp_set_num_threads",), ()),
)


def reseed() -> None:
    """Python does this by itself for `random`."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "multiprocessing.process" in sys.modules:
        sys.modules["multiprocessing.process"].current_process().authkey = os.urandom(32)


class ThreadPools:
    """A plain worker loads these libraries after Ray has set OMP_NUM_THREADS to its grant."""

    def __init__(self) -> None:
        self.setters: list[Callable[[int], object]] = []
        self.size = 1

    @contextlib.contextmanager
    def of_one_thread(self) -> Iterator[None]:
        if THREADS in os.environ:
            yield
            return
        os.environ[THREADS] = ours = "1"
        yield
        if os.environ.get(THREADS) == ours:
            del os.environ[THREADS]
            self.find_setters()

    def find_setters(self) -> None:
        lines = read_text("/proc/self/maps").splitlines()
        for path in {line[line.index("/") :] for line in lines if " r-xp " in line and "/" in line}:
            for part, functions, variables in POOLS:
                if part in os.path.basename(path) and not any(map(os.environ.get, variables)):
                    with contextlib.suppress(OSError):
                        library = ctypes.CDLL(path, os.RTLD_NOLOAD)
                        self.setters += [library[f] for f in functions if hasattr(library, f)]

    def follow_variable(self) -> None:
        wanted = os.environ.get(THREADS, "")
        if not self.setters or not wanted.isdecimal():
            return
        size = max(1, min(int(wanted), len(os.sched_getaffinity(0))))
        if size != self.size:
            self.size = size
            for setter in self.setters:
                setter(size)
