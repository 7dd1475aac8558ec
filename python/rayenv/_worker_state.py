"""What libraries set up at import, and each fork needs for itself: seeds and thread pools."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator

from ._worker_hazards import read_text
from ._worker_reads import Reads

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


def size_from(variables: tuple[str, ...]) -> int:
    """What a library that read these variables now would choose."""
    cores = len(os.sched_getaffinity(0))
    values = (os.environ.get(name, "") for name in variables)
    return min(next((int(v) for v in values if v.isdecimal() and int(v) > 0), cores), cores)


@dataclasses.dataclass
class Pool:
    resize: Callable[[int], object]
    variables: tuple[str, ...]
    size: int


class ThreadPools:
    """A plain worker loads these libraries after Ray has set OMP_NUM_THREADS to its grant."""

    def __init__(self) -> None:
        self.pools: list[Pool] = []

    @contextlib.contextmanager
    def of_one_thread(self, reads: Reads) -> Iterator[None]:
        is_ours = THREADS not in os.environ
        if is_ours:
            os.environ[THREADS] = "1"
        yield
        self.find_pools()
        if is_ours and reads.writes_of(THREADS) == 1:
            os.environ.pop(THREADS, None)

    def find_pools(self) -> None:
        lines = read_text("/proc/self/maps").splitlines()
        for path in {line[line.index("/") :] for line in lines if " r-xp " in line and "/" in line}:
            for part, functions, own in POOLS:
                if part in os.path.basename(path):
                    with contextlib.suppress(OSError):
                        library, variables = ctypes.CDLL(path, os.RTLD_NOLOAD), (*own, THREADS)
                        setters = (library[name] for name in functions if hasattr(library, name))
                        self.pools += (Pool(f, variables, size_from(variables)) for f in setters)

    def follow_variables(self) -> None:
        for pool in self.pools:
            if (size := size_from(pool.variables)) != pool.size:
                pool.size = size
                pool.resize(size)
