"""A plugin author's workflow, with nothing but the installed package on PATH."""

import re
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

from support.cluster import head, report, run
from support.common import CHECKOUT, until

JOB = """
import os, sys, ray
ray.init(address="127.0.0.1:6379")
name, answer = sys.argv[1:]
task = ray.remote(runtime_env={"my_plugin": {"greeting": "Hi"}})(lambda: os.getenv(name))
open(answer, "w").write(ray.get(task.remote()))
"""


def sh(script, cwd):
    subprocess.run(["sh", "-ec", script], cwd=cwd, check=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    place = tmp_path_factory.mktemp("author")
    sh("rayenv plugin new my_plugin; cmake -S my_plugin -B build; cmake --build build", place)
    return place


def greeting_under_ray(folder, load, env=None):
    env = {"RAY_RUNTIME_ENV_PLUGIN_MY_PLUGIN": load, **(env or {})}
    with head(folder, command="ray", env=env) as started:
        assert started.returncode == 0, started.stderr
        (plugin,) = [p for p in report("plugins")["plugins"] if p["name"] == "my_plugin"]
        result = run("python", "-c", JOB, "MY_PLUGIN_GREETING", folder / "answer")
        assert result.returncode == 0, result.stderr
        return (folder / "answer").read_text(), plugin["origin"]


def test_a_new_plugin_builds_passes_its_test_and_serves_a_job(project, folder):
    sh("ctest --test-dir build --output-on-failure --no-tests=error", project)
    file = project / "build/my_plugin.so"
    assert (
        subprocess.check_output(["nm", "-Dj", "--defined-only", file]) == b"rayenv_plugin_entry\n"
    )
    greeting, origin = greeting_under_ray(folder, str(file))
    assert re.fullmatch(r"Hi, worker \w{56}", greeting)
    assert origin == "RAY_RUNTIME_ENV_PLUGIN_MY_PLUGIN"


def test_a_plugin_installed_from_a_wheel_is_found_by_name(project, folder):
    (wheel,) = Path(sys.prefix).parent.glob("package/plugin/*.whl")
    sh(f"pip install --quiet --no-index --target site {wheel}", project)
    greeting, origin = greeting_under_ray(folder, "on", {"PYTHONPATH": str(project / "site")})
    assert greeting.startswith("Hi, worker ") and origin == "rayenv-my_plugin 0.1.0"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("My-Plugin", "cannot name a plugin"),
        ("conda", "is taken"),
        ("image", "is taken"),
        ("my_plugin", "is not empty"),
    ],
)
def test_plugin_new_refuses_an_invalid_or_taken_name(project, name, message):
    result = run("rayenv", "plugin", "new", name, cwd=project)
    assert result.returncode == 1 and message in result.stderr
    assert sorted(path.name for path in project.iterdir() if path.name != "site") == [
        "build",
        "my_plugin",
    ]


def test_the_plugin_guides_code_builds_and_works(start_agent, folder):
    guide = (CHECKOUT / "docs/plugin-guide.md").read_text()
    sh("rayenv plugin new scratch", folder)
    parts = re.findall(r"(?s)```cpp\n(.*?)```", guide)
    (folder / "scratch/scratch.cc").write_text("\n".join(parts))
    test = folder / "scratch/test_scratch.py"
    block = re.compile(r"(?ms)^GOOD = .*?^ERROR = .*?$")
    test.write_text(
        test.read_text().replace(*(block.search(t)[0] for t in (test.read_text(), guide)))
    )
    sh("cmake -S scratch -B build; cmake --build build", folder)
    sh("rayenv plugin check build/scratch.so; ctest --test-dir build --output-on-failure", folder)

    plugin = {"load": str(folder / "build/scratch.so"), "options": {"root": str(folder)}}
    agent = start_agent(config={"plugins": {"scratch": plugin}})
    script = 'touch "$WORK/file"; echo "$WORK"; read line'
    worker = agent.launch("w", agent.create({"scratch": {"variable": "WORK"}}), script)
    scratch = Path(worker.stdout.readline().strip())
    assert scratch.parent == folder and (scratch / "file").exists()
    worker.kill()
    until(lambda: not scratch.exists())
    with pytest.raises(grpc.RpcError, match="did you mean 'variable'"):
        agent.create_worker("w", {"scratch": {"varable": "WORK"}})
