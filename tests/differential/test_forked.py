"""A forked worker looks, works and ends as a worker of stock Ray does."""

import json
import os
import tempfile
from pathlib import Path

import psutil
import pytest

from support.cluster import head, run, run_driver
from support.common import is_alive, make_zip, until

HERE = Path(__file__).parent
NODE = ["--num-cpus=3", "--num-gpus=2", "--include-dashboard=true"]
# Where Ray allows it, the compared workers that have a working_dir fork from this job's template.
EARLIER_JOB = """import ray, sys
ray.init("auto", runtime_env={"working_dir": sys.argv[1], "env_vars": {"ONLY_EARLIER": "z"}})
ray.get(ray.remote(lambda: 0).remote())"""


def record(script, folder, *args):
    result = run("python", HERE / script, folder / "seen.json", *args)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads((folder / "seen.json").read_text())


def is_of_the_node(process):
    return process.name().startswith(("ray::", "rayenv-")) and is_alive(process.pid)


def on_a_node(folder, switch):
    # With no prestarted workers, a worker with no env is also forked for its job.
    variables = {"RAYENV": switch, "RAY_enable_worker_prestart": "0"}
    variables["RAY_prestart_worker_first_driver"] = "0"
    # No fork could join pytest's process group, whose leader is outside the pid namespace.
    options = {"env": variables, "cwd": folder / "empty", "start_new_session": True}
    with head(folder / "ray", *NODE, command="ray", **options) as start:
        assert start.returncode == 0, start.stderr
        assert run("python", "-c", EARLIER_JOB, f"file://{folder}/earlier.zip").returncode == 0
        seen = record("traits.py", folder, folder / "project.zip")
        seen["libraries"] = record("libraries.py", folder)
        assert is_alive(seen["left"])
        seen["ray stop"] = run("ray", "stop").returncode
        until(lambda: not is_alive(seen["left"]))
        until(lambda: not any(map(is_of_the_node, psutil.process_iter())))
    return seen


@pytest.fixture(scope="module")
def both():
    with tempfile.TemporaryDirectory(prefix="f", dir=os.environ["RAY_TMPDIR"]) as name:
        folder = Path(name)
        (folder / "empty").mkdir()
        make_zip(folder / "project.zip", {"project/data.txt": "x"})
        make_zip(folder / "earlier.zip", {"earlier/other.txt": "x"})
        return on_a_node(folder, "0"), on_a_node(folder, "1")


def test_the_compared_workers_are_children_of_the_raylet_and_of_a_template(both):
    assert [set(seen["parents"]) for seen in both] == [{"raylet"}, {"rayenv-template"}]


def test_a_forked_worker_has_the_same_process_state_as_a_stock_worker(both):
    stock, ours = (seen["traits"] for seen in both)
    assert {case: its.keys() for case, its in ours.items()} == {
        case: its.keys() for case, its in stock.items()
    }
    differences = {
        (trait, case): {"stock": expected, "forked": ours[case][trait]}
        for case, its in stock.items()
        for trait, expected in its.items()
        if ours[case][trait] != expected
    }
    assert not differences, "\n".join(f"{key}: {values}" for key, values in differences.items())


def test_no_module_has_kept_the_templates_pid(both):
    stock, ours = (seen["holders of the parent's pid"] for seen in both)
    assert ours == stock


def test_a_forked_workers_gpu_and_thread_variables_match_its_grant(both):
    traits = both[1]["traits"]
    gpus = [traits[case]["CUDA_VISIBLE_DEVICES"] for case in ("a GPU and two CPUs", "another GPU")]
    assert sorted(gpus) == ["0", "1"]
    assert [its["OMP_NUM_THREADS"] for its in traits.values()] == ["1", "1", "2", "1", "3", "1"]


def test_no_two_workers_draw_the_same_numbers_or_ids(both):
    for seen in both:
        for kind in zip(*seen["draws"], strict=True):
            assert len(set(kind)) == len(kind)


def test_a_forked_worker_exits_and_dies_as_a_stock_worker_does(both):
    stock, ours = both
    assert ours["endings"] == stock["endings"]
    assert all(is_error and is_gone for is_error, _, is_gone, _ in ours["endings"].values())


@pytest.mark.parametrize(
    ("name", "expected"),
    [("printed", "said"), ("neighbours live", True), ("in the dashboard", True), ("ray stop", 0)],
)
def test_ray_logs_lists_and_stops_forked_and_stock_workers_alike(both, name, expected):
    assert [seen[name] for seen in both] == [expected] * 2


def test_data_tune_and_serve_give_the_same_results_with_forked_and_stock_workers(both):
    expected = {
        "data": {"0": 15000, "1": 14800, "2": 15200},
        "tune": [[1, 1], [2, 0], [4, 4]],
        "serve": [0, 2, 4, 6],
    }
    assert [seen["libraries"] for seen in both] == [expected] * 2


@pytest.mark.parametrize("switch", ["0", "1"])
def test_the_memory_monitor_kills_one_worker_after_another(switch):
    """Ray's memory monitor picks no second victim while the first victim's pid exists."""
    code = """
import time
task = ray.remote(max_retries=0, runtime_env={"env_vars": {"A": "1"}})(lambda: time.sleep(100))
errors = []
for _ in range(2):
    try:
        ray.get(task.remote(), timeout=60)
    except Exception as error:
        errors.append(type(error).__name__)
answer(*errors)
"""
    variables = {"RAYENV": switch, "RAY_memory_usage_threshold": "0.001"}
    assert run_driver(code, variables) == "OutOfMemoryError OutOfMemoryError"
