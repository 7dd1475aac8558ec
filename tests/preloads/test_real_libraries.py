"""Compares forks that preload real numerical libraries with plain workers that import them.

`scripts/test preloads` installs the libraries, which take several gigabytes, in build/preloads.
"""

import ctypes
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray

import rayenv
from support.cluster import SMALL
from support.common import CHECKOUT, is_alive, require, until
from support.warm import start

PACKAGES = CHECKOUT / "build/preloads/site-packages"


@pytest.fixture(scope="module", autouse=True)
def node():
    require((PACKAGES / "torch").exists(), "`scripts/test preloads` installs the libraries")
    require(len(os.sched_getaffinity(0)) > 1, "one core cannot show a pool's size")
    rayenv.enable()
    ray.init(address="local", num_gpus=2, **SMALL)
    yield
    ray.shutdown()


def env_with(warm_start, **variables):
    return {"env_vars": {"PYTHONPATH": str(PACKAGES), **variables}, "warm_start": warm_start}


def in_both(preload, function, variables=None, **options):
    """Returns the function's results in a plain worker, and in a fork that has the preloads."""
    results = []
    for warm_start in (False, {"preload": preload}):
        worker = start(env_with(warm_start, **(variables or {})), **options)
        assert bool(worker.template) == bool(warm_start)
        results.append(worker.ask(function))
        ray.kill(worker.actor)
    return results


@pytest.mark.parametrize(
    ("cpus", "variables", "expected"),
    [(1, {}, 1), (2, {}, 2), (1, {"OMP_NUM_THREADS": "2"}, 2), (2, {"MKL_NUM_THREADS": "1"}, 1)],
)
def test_torch_has_the_same_thread_count_in_every_thread(cpus, variables, expected):
    def look():
        import torch

        def counts():
            mkl = ctypes.CDLL(f"{PACKAGES}/torch/lib/libtorch_cpu.so").MKL_Get_Max_Threads()
            assert (torch.ones(300, 300) @ torch.ones(300, 300))[0, 0] == 300
            return mkl, torch.get_num_threads()

        with ThreadPoolExecutor() as pool:
            return counts(), pool.submit(counts).result()

    plain, forked = in_both(["torch"], look, variables, num_cpus=cpus)
    assert forked == plain == ((expected, expected),) * 2


@pytest.mark.parametrize("cpus", [1, 2])
def test_sklearn_numexpr_and_arrow_pools_have_the_same_sizes_in_every_thread(cpus):
    preload = ["sklearn.ensemble", "pandas", "numexpr", "pyarrow"]

    def look():
        _, _, numexpr, pyarrow = map(importlib.import_module, preload)

        def counts():
            pools = importlib.import_module("threadpoolctl").threadpool_info()
            sizes = {Path(pool["filepath"]).name: pool["num_threads"] for pool in pools}
            return {**sizes, "numexpr": numexpr.get_num_threads(), "arrow": pyarrow.cpu_count()}

        with ThreadPoolExecutor() as pool:
            return counts(), pool.submit(counts).result()

    plain, forked = in_both(preload, look, num_cpus=cpus)
    assert forked == plain and set(forked[1].values()) == {cpus}


def test_a_thread_count_set_before_importing_torch_holds():
    def look():
        os.environ["OMP_NUM_THREADS"] = "2"
        import torch

        return torch.get_num_threads()

    assert in_both(["torch"], look, num_cpus=1) == [2, 2]


def test_forks_with_torch_have_their_own_gpu_and_seed():
    env = env_with({"preload": ["torch", "transformers.models.bert.modeling_bert"]})
    workers = [start(env, num_gpus=1) for _ in range(2)]

    def look():
        return os.environ["CUDA_VISIBLE_DEVICES"], sys.modules["torch"].rand(1).item()

    gpus, draws = zip(*(worker.ask(look) for worker in workers), strict=True)
    assert workers[0].template and workers[0].template == workers[1].template
    assert sorted(gpus) == ["0", "1"] and draws[0] != draws[1]


@pytest.mark.parametrize(
    ("call", "question", "expected"),
    [
        ("manual_seed(7)", "initial_seed", 7),
        ("set_num_threads(1)", "get_num_threads", 1),
    ],
)
def test_a_preloads_own_torch_setting_holds(call, question, expected, folder):
    (folder / "mine.py").write_text(f"import torch\ntorch.{call}")
    env = env_with({"preload": ["mine"]}, PYTHONPATH=f"{folder}:{PACKAGES}")
    worker = start(env, num_cpus=2)
    assert worker.ask(lambda: getattr(__import__("mine").torch, question)()) == expected
    ray.kill(worker.actor)


def test_a_worker_with_torch_preloaded_exits_with_nothing_on_stderr():
    task = ray.remote(runtime_env=env_with({"preload": ["torch"]}), max_calls=1)(
        lambda: (os.getpid(), os.readlink("/proc/self/fd/2"), "torch" in sys.modules)
    )
    pid, errors, has_torch = ray.get(task.remote())
    until(lambda: not is_alive(pid))
    assert has_torch
    # Ray's own lines start with a colon, and name the job and the task.
    assert [line for line in Path(errors).read_text().splitlines() if line[:1] != ":"] == []
