"""python libraries.py SEEN.json: runs Ray Data, Tune and Serve examples on the running node."""

import json
import os
import sys
import urllib.request
from pathlib import Path

import ray
from ray import serve, tune


def data():
    class Scale:
        def __call__(self, batch):
            return {"group": batch["id"] % 3, "value": batch["id"] * int(os.environ["SCALE"])}

    rows = ray.data.range(300, override_num_blocks=4).filter(lambda row: row["id"] % 2)
    frame = rows.map_batches(Scale, concurrency=1, num_cpus=0.5).to_pandas()
    return {str(group): int(total) for group, total in frame.groupby("group").value.sum().items()}


def sweep():
    def train(config):
        tune.report({"loss": (config["x"] - int(os.environ["SCALE"])) ** 2})

    results = tune.Tuner(train, param_space={"x": tune.grid_search([1, 2, 4])}).fit()
    return sorted([result.config["x"], result.metrics["loss"]] for result in results)


def served():
    @serve.deployment(num_replicas=2, ray_actor_options={"num_cpus": 0})
    def scale(request):
        return int(request.query_params["n"]) * int(os.environ["SCALE"])

    serve.run(scale.bind())
    answers = [json.load(urllib.request.urlopen(f"http://127.0.0.1:8000/?n={n}")) for n in range(4)]
    serve.shutdown()
    return answers


if __name__ == "__main__":
    ray.init("auto", runtime_env={"env_vars": {"SCALE": "2"}})
    Path(sys.argv[1]).write_text(json.dumps({"data": data(), "tune": sweep(), "serve": served()}))
