"""Sizes the thread pools of preloaded libraries to each worker's CPUs.

A plain worker loads such a library after Ray has set OMP_NUM_THREADS for the lease. A template
loads it with one thread, and each fork resizes the pool.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from .hazards import mapped_files

Resizer = Callable[[int], object]
OMP_THREADS = "OMP_NUM_THREADS"


def openblas_resizer(library: ctypes.CDLL, path: str) -> Resizer:
    prefixes, suffixes = ("", "scipy_"), ("", "64_", "_64")
    names = (f"{p}openblas_set_num_threads{s}" for p in prefixes for s in suffixes)
    for name in names:
        if hasattr(library, name):
            return library[name]
    raise RuntimeError(f"{path} has no known function to set its thread count")


def mkl_resizer(library: ctypes.CDLL, path: str) -> Resizer:
    """MKL consists of a dozen libraries, and only some of them have the function."""
    return getattr(library, "MKL_Set_Num_Threads", lambda size: None)


def openmp_resizer(library: ctypes.CDLL, path: str) -> Resizer:
    """omp_set_num_threads() acts only on the calling thread, so the default is set as well."""
    set_for_this_thread = library.omp_set_num_threads
    is_llvm_or_intel = hasattr(library, "kmp_set_defaults")
    default = None if is_llvm_or_intel else find_gnu_openmp_default(library, path)

    def resize(size: int) -> None:
        if default is None:
            library.kmp_set_defaults(f"{OMP_THREADS}={size}".encode())
        else:
            default.value = size
        set_for_this_thread(size)

    return resize


def find_gnu_openmp_default(library: ctypes.CDLL, path: str) -> ctypes.c_ulong:
    """Returns the unexported variable in which libgomp keeps OMP_NUM_THREADS.

    The search changes each candidate word of the library's data, and checks whether the change
    shows in a thread that has no thread count of its own.
    """
    found = []

    def search() -> None:
        size = library.omp_get_max_threads()
        for mapping in mapped_files():
            if mapping.path == path and mapping.permissions == "rw-p":
                for address in range(mapping.start, mapping.end, ctypes.sizeof(ctypes.c_ulong)):
                    if (word := ctypes.c_ulong.from_address(address)).value == size:
                        word.value += 1
                        if library.omp_get_max_threads() == size + 1:
                            found.append(word)
                        word.value -= 1

    thread = threading.Thread(target=search, name="rayenv")
    thread.start()
    thread.join()
    while os.path.exists(f"/proc/self/task/{thread.native_id}"):  # The template is about to fork.
        time.sleep(0.001)
    if len(found) != 1:
        raise RuntimeError(f"the default thread count of {path} cannot be set")
    return found[0]


def torch_resizer(library: ctypes.CDLL, path: str) -> Resizer:
    def resize(size: int) -> None:
        # torch.set_num_threads() tells its own copy of MKL only about the calling thread.
        if hasattr(library, "mkl_serv_set_num_threads"):
            library.mkl_serv_set_num_threads(size)
        sys.modules["torch"].set_num_threads(size)

    return resize


@dataclasses.dataclass
class PoolKind:
    path_parts: tuple[str, ...]  # A file belongs to the library if its path contains one of these.
    make_resizer: Callable[[ctypes.CDLL, str], Resizer]
    own_variables: tuple[str, ...] = ()  # These variables override OMP_NUM_THREADS.
    is_capped: bool = False  # Whether the library starts no more threads than there are cores.

    def wanted_size(self) -> int:
        """Returns the size that the library would choose if it read the variables now."""
        cores = len(os.sched_getaffinity(0))
        for name in (*self.own_variables, OMP_THREADS):
            value = os.environ.get(name, "").partition(",")[0]
            if value.isdecimal() and int(value) > 0:
                return min(int(value), cores) if self.is_capped else int(value)
        return cores

    def has(self, path: str) -> bool:
        folder_and_name = "/".join(path.split("/")[-2:])
        return any(part in folder_and_name for part in self.path_parts)


POOL_KINDS = (
    PoolKind(
        ("/libopenblas", "/libscipy_openblas"),
        openblas_resizer,
        ("OPENBLAS_NUM_THREADS", "OPENBLAS_DEFAULT_NUM_THREADS", "GOTO_NUM_THREADS"),
        is_capped=True,
    ),
    PoolKind(("/libgomp", "/libiomp5", "/libomp.", "/libomp-"), openmp_resizer),
    # MKL and PyTorch come after OpenMP, since they set the main thread's OpenMP count too.
    PoolKind(("/libmkl_",), mkl_resizer, ("MKL_NUM_THREADS",), is_capped=True),
    PoolKind(("/libtorch_cpu",), torch_resizer, ("MKL_NUM_THREADS",), is_capped=True),
    PoolKind(("/libarrow.",), lambda *_: sys.modules["pyarrow"].set_cpu_count),
    PoolKind(
        ("numexpr/",), lambda *_: sys.modules["numexpr"].set_num_threads, ("NUMEXPR_NUM_THREADS",)
    ),
)
POOL_VARIABLES = {OMP_THREADS, *(name for kind in POOL_KINDS for name in kind.own_variables)}
# In a plain worker, importing one of these packages loads a library with a thread pool.
PACKAGES_WITH_POOLS = ("numexpr", "numpy", "pyarrow", "scipy", "sklearn", "torch")


def is_resizable(path: str) -> bool:
    return any(kind.has(path) for kind in POOL_KINDS)


def loaded_libraries() -> set[str]:
    return {mapping.path for mapping in mapped_files() if mapping.permissions == "r-xp"}


@dataclasses.dataclass
class Pool:
    kind: PoolKind
    resize: Resizer
    size: int


class ThreadPools:
    def __init__(self, preload: list[str]) -> None:
        self.packages = {*PACKAGES_WITH_POOLS, *(name.partition(".")[0] for name in preload)}
        self.pools: list[Pool] = []
        # The variables that Ray will set for each lease. Ray skips those that are already set.
        self.lease_variables: set[str] = set()

    @contextlib.contextmanager
    def single_threaded(self) -> Iterator[None]:
        """Sets `lease_variables` to 1 inside the context, so that libraries load with one thread.

        The caller must remove from `lease_variables` each variable that a preload sets.
        """
        from ray._private import ray_constants

        names = getattr(ray_constants, "get_num_threads_env_vars", lambda: [OMP_THREADS])()
        self.lease_variables = {name for name in names if name not in os.environ}
        os.environ.update(dict.fromkeys(self.lease_variables, "1"))
        yield
        for name in self.lease_variables:
            del os.environ[name]

    def find_pools(self) -> None:
        """Raises if a library's pool cannot be resized."""
        libraries = loaded_libraries()
        for kind in POOL_KINDS:
            # Ray may resize PyTorch's pool at a lease. Size 0 makes the first lease always resize.
            size = 0 if OMP_THREADS in self.lease_variables else kind.wanted_size()
            for path in filter(kind.has, libraries):
                resize = kind.make_resizer(ctypes.CDLL(path, os.RTLD_NOLOAD), path)
                self.pools.append(Pool(kind, resize, size))

    def follow_variables(self) -> None:
        for pool in self.pools:
            if (size := pool.kind.wanted_size()) != pool.size:
                pool.size = size
                pool.resize(size)

    def on_import(self, package: str) -> None:
        """Code may set a thread count and then import a library, unaware that it is preloaded."""
        if package in self.packages:
            self.packages.discard(package)
            self.follow_variables()
