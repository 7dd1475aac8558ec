"""Each env runs under Ray's own agent and under rayenv, and the two workers must match."""

import json
import os
import tempfile
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest

from differential.cases import all_cases, write_files
from support.cluster import head, run
from support.common import SAMPLE_PLUGINS
from support.conda import make_channel, make_ray_wheel
from support.profilers import make_profilers
from support.servers import WebServer, s3_server

RAY = tuple(int(part) for part in version("ray").split(".")[:2])
CASES = all_cases("", SimpleNamespace(http="", https=""))
NAMES = [name for name, case in CASES.items() if case["since"] <= RAY]
OF_THE_RUN = ("RAYENV", "RAY_RAYLET_PID", "RAY_JOB_ID")
# A shell leaves these variables under Ray's agent. docs/moving.md explains the difference.
OF_THE_SHELL = ("_", "SHLVL", "PWD", "OLDPWD", "PS1", "VIRTUAL_ENV_PROMPT")


def node_variables(folder, web):
    plugins = [{"class": f"samples.{name}"} for name in ("Late", "Scripted", "Assets", "Early")]
    return {
        **make_channel(folder / "conda"),
        "PATH": f"{make_profilers(folder / 'bin')}:{os.environ['PATH']}",
        "PYTHONPATH": str(SAMPLE_PLUGINS),
        "RAY_RUNTIME_ENV_PLUGINS": json.dumps(plugins),
        "SAMPLES_JOURNAL": str(folder / "notes"),
        "RUNTIME_ENV_RETRY_TIMES": "1",
        "NODE_LIBS": "node/libs",
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "REQUESTS_CA_BUNDLE": str(web.certificate),
        "PIP_CERT": str(web.certificate),
        "PIP_PROXY": web.http,  # Serves the Ray wheel that Ray's agent installs in a conda env.
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(folder / "wheels"),
        "UV_OFFLINE": "1",
        "UV_FIND_LINKS": str(folder / "wheels"),
    }


@pytest.fixture(scope="module")
def seen():
    """The results of all cases under Ray's agent, and then their results under rayenv."""
    with tempfile.TemporaryDirectory(prefix="d", dir=os.environ["RAY_TMPDIR"]) as name:
        folder = Path(name)
        write_files(folder)
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}
        with WebServer(folder) as web, s3_server({"wrapped.zip": files["wrapped.zip"]}) as s3:
            web.files = {f"/{path}": content for path, content in files.items()}
            web.files["*.whl"] = make_ray_wheel(folder / "wheels").read_bytes()
            cases = all_cases(folder, web)
            (folder / "cases.json").write_text(json.dumps({name: cases[name] for name in NAMES}))
            variables = node_variables(folder, web) | s3
            (folder / "empty").mkdir()
            results = []
            for switch in "01":
                env = {**variables, "RAYENV": switch}
                options = {"command": "ray", "env": env, "cwd": folder / "empty"}
                with head(folder / switch, **options) as start:
                    assert start.returncode == 0, start.stderr
                    assert bool(list(folder.glob(f"{switch}/session_2*/env.*"))) == (switch == "1")
                    script = Path(__file__).with_name("driver.py")
                    paths = (folder / "cases.json", folder / "seen.json")
                    env["RAY_ADDRESS"] = "127.0.0.1:6379"
                    driver = run(
                        "python", script, *paths, env=env, cwd=folder / "empty", timeout=800
                    )
                    assert driver.returncode == 0, driver.stderr
                results.append(json.loads((folder / "seen.json").read_text()))
    return results


def without_deliberate_differences(view):
    if "error" in view:
        return {"error": view["error"]}
    ignored = OF_THE_RUN + OF_THE_SHELL
    variables = {name: value for name, value in view["variables"].items() if name not in ignored}
    if "PYTHONPATH" in variables:  # Ray repeats the node's entries, to no effect.
        variables["PYTHONPATH"] = list(dict.fromkeys(variables["PYTHONPATH"].split(":")))
    view = {**view, "variables": variables}
    if "PROFILED_WITH" in variables:  # Ray runs `python`, and rayenv may run `python3`.
        view["interpreter"][0] = view["interpreter"][0].removesuffix("3")
    return {**view, "import order": list(dict.fromkeys(view["import order"]))}


def test_at_least_forty_cases_run_on_this_ray_version():
    assert len(NAMES) >= 40


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", NAMES)
def test_a_worker_sees_the_same_env_under_rayenv_as_under_rays_agent(seen, name):
    print(*(each[name].get("text") for each in seen), sep="\n")
    stock, ours = (without_deliberate_differences(each[name]) for each in seen)
    assert CASES[name]["shows"] in json.dumps(stock, ensure_ascii=False)
    assert ours.get("variables") == stock.get("variables")  # First, for a clearer failure.
    assert ours == stock
