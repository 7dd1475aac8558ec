"""Workers compute on a real NVIDIA GPU, with equal results under Ray's agent and under rayenv."""

import glob
import json
import os
import tempfile
from pathlib import Path

import pytest

from support.cluster import run_driver
from support.common import CHECKOUT, write_files

pytestmark = pytest.mark.skipif(not glob.glob("/dev/nvidia[0-9]*"), reason="no NVIDIA GPU")

MODULES = {
    "asks_for_cuda.py": "import torch\ntorch.cuda.is_available()",
    "counts_gpus.py": "import torch\ntorch.cuda.device_count()",
    "has_gpu_tensor.py": "import torch\nTENSOR = torch.ones(3, device='cuda')",
    "starts_driver.py": "import ctypes\nctypes.CDLL('libcuda.so.1').cuInit(0)",
    "has_cpu_model.py": "import torch\nMODEL = torch.nn.Linear(4, 4)",
}
UNFORKABLE = ["asks_for_cuda", "counts_gpus", "has_gpu_tensor", "starts_driver"]
CASES = {
    "no preload": {"preload": []},
    "torch": {},
    "torch again": {},
    "half a GPU": {"gpus": 0.5},
    "no GPU granted": {"gpus": 0},
    "the task hides the GPU": {"first": "os.environ['CUDA_VISIBLE_DEVICES'] = ''"},
    "an allocator setting": {"variables": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}},
    "a model on the CPU": {"preload": ["has_cpu_model"]},
    "transformers": {"preload": ["transformers.models.bert.modeling_bert"]},
    **{name: {"preload": [name]} for name in UNFORKABLE},
}

DRIVER = """
import importlib, json, os, psutil

def compute(torch):
    torch.manual_seed(1)
    images = torch.randint(4, (8, 3, 16, 16), device="cuda").float()
    filters = torch.ones(2, 3, 3, 3, device="cuda", requires_grad=True)
    torch.nn.functional.conv2d(images, filters).sum().backward()  # cuDNN, and autograd's threads.
    total = (images[0, 0] @ images[0, 1]).sum()  # cuBLAS.
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    torch.distributed.all_reduce(total)
    torch.distributed.destroy_process_group()
    loader = torch.utils.data.DataLoader(range(8), batch_size=4, num_workers=1, pin_memory=True)
    return [total.item(), filters.grad.sum().item(), [batch.cuda().tolist() for batch in loader]]

@ray.remote
class Worker:
    def look(self, first, preload):
        exec(first)
        torch, *_ = map(importlib.import_module, ["torch", *preload])
        gpus = range(torch.cuda.device_count())
        draw = gpus and torch.rand(4, device="cuda").tolist()
        seen = {
            "variable": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "is_available": torch.cuda.is_available(),
            "gpus": [str(torch.cuda.get_device_properties(gpu).uuid) for gpu in gpus],
            "allocator": torch.cuda.get_allocator_backend(),
            "threads": torch.get_num_threads(),
            "result": compute(torch) if gpus else None,
        }
        is_forked = psutil.Process().parent().name() == "rayenv-template"
        return {"seen": seen, "draw": draw or None, "is_forked": is_forked}

def run(preload=("torch",), gpus=1, first="", variables={}):
    env = {"env_vars": variables}
    if os.environ["RAYENV"] == "1":
        env["warm_start"] = {"preload": list(preload)}
    worker = Worker.options(runtime_env=env, num_gpus=gpus, num_cpus=1).remote()
    try:
        return ray.get(worker.look.remote(first, preload), timeout=120)
    finally:
        ray.kill(worker)

answer(json.dumps({name: run(**case) for name, case in CASES.items()}))
"""


@pytest.fixture(scope="module")
def workers():
    """Maps each case to what its worker reported under Ray's agent and under rayenv."""
    with tempfile.TemporaryDirectory(dir=os.environ["RAY_TMPDIR"]) as folder:
        write_files(Path(folder), MODULES)
        variables = {"PYTHONPATH": f"{folder}:{CHECKOUT}/build/preloads/site-packages"}
        options = {"before": f"CASES = {CASES!r}", "init": {"num_gpus": 1}, "timeout": 800}
        stock, ours = (
            json.loads(run_driver(DRIVER, {**variables, "RAYENV": switch}, **options))
            for switch in "01"
        )
    return {name: (stock[name], ours[name]) for name in CASES}


@pytest.mark.parametrize("case", CASES)
def test_a_worker_sees_and_computes_what_a_stock_worker_does(workers, case):
    stock, ours = workers[case]
    assert ours["seen"] == stock["seen"]


@pytest.mark.parametrize("case", ["no preload", "torch", "half a GPU", "a model on the CPU"])
def test_a_forked_worker_computes_on_the_gpu_that_it_was_granted(workers, case):
    _, ours = workers[case]
    assert ours["is_forked"] and len(ours["seen"]["gpus"]) == 1 and ours["seen"]["result"][0] > 0


@pytest.mark.parametrize("case", UNFORKABLE)
def test_a_preload_that_uses_the_gpu_gives_a_plain_worker(workers, case):
    _, ours = workers[case]
    assert not ours["is_forked"] and ours["seen"]["result"][0] > 0


def test_forks_of_one_template_draw_different_numbers_on_the_gpu(workers):
    (_, first), (_, second) = workers["torch"], workers["torch again"]
    assert first["is_forked"] and second["is_forked"] and first["draw"] != second["draw"]
