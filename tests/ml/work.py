"""Runs Ray Data, Train and Serve with a real model on a node of its own: python work.py ANSWER.

Each piece of work returns its result, and whether its worker had torch before the work's code ran.
"""

import json
import os
import sys
import time
from pathlib import Path

import psutil
import ray
import ray.data
from ray import serve
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

from support.cluster import SMALL, report
from support.common import until
from support.ml import MODEL, SCALE_TO_ZERO, await_no_replicas

TEXTS = [f"sentence number {number}" for number in range(24)]


def has_preloaded_torch():
    parent = psutil.Process().parent()
    return (
        "rayenv" in parent.name() and "libtorch_cpu" in Path(f"/proc/{parent.pid}/maps").read_text()
    )


class Embedder:
    def __init__(self, scale=1):
        from sentence_transformers import SentenceTransformer

        self.model, self.scale = SentenceTransformer(MODEL), scale

    def embed(self, text):
        import torch

        vector = [round(float(each) * self.scale, 5) for each in self.model.encode(text)[:8]]
        return [vector, torch.get_num_threads()], has_preloaded_torch()

    def __call__(self, row):
        return {"text": row["item"], "answer": json.dumps(self.embed(row["item"]))}


def data():
    pool = ray.data.ActorPoolStrategy(size=2)
    rows = ray.data.from_items(TEXTS).map(Embedder, compute=pool, num_cpus=0.5).take_all()
    return [json.loads(row["answer"]) for row in sorted(rows, key=lambda row: row["text"])]


def train_loop(config):
    import ray.train.torch
    import torch

    rank = ray.train.get_context().get_world_rank()
    torch.manual_seed(rank)
    model = ray.train.torch.prepare_model(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs in torch.randn(20, 8, 4):
        optimizer.zero_grad()
        (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()
    result = [model.module.weight.tolist(), torch.get_num_threads()]
    Path(config["folder"], f"rank{rank}").write_text(json.dumps([result, has_preloaded_torch()]))


def train(folder):
    TorchTrainer(
        train_loop,
        train_loop_config={"folder": str(folder)},
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(folder)),
    ).fit()
    return [json.loads((folder / f"rank{rank}").read_text()) for rank in range(2)]


def serve_and_redeploy():
    deployment = serve.deployment(autoscaling_config=SCALE_TO_ZERO)(Embedder)
    answers = []
    for scale in (1, 2):
        handle = serve.run(deployment.bind(scale), route_prefix=None)
        answers.append(handle.embed.remote(TEXTS[0]).result())
    await_no_replicas("Embedder")
    answers.append(handle.embed.remote(TEXTS[1]).result())
    serve.shutdown()
    return answers


def await_templates():
    time.sleep(2)
    until(lambda: all(each["state"] != "loading" for each in report("status")["templates"]), 120)


def main():
    answer, is_rayenv = Path(sys.argv[1]), os.environ["RAYENV"] == "1"
    env = {"warm_start": {"preload": "auto"}}
    ray.init(address="local", runtime_env=env, **{**SMALL, "object_store_memory": 2**29})
    results = {}
    for name, work in (
        ("data", data),
        ("train", lambda: train(answer.parent)),
        ("serve", serve_and_redeploy),
    ):
        if is_rayenv:  # The first run teaches the node what to preload.
            work()
            await_templates()
        results[name] = work()
    answer.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
