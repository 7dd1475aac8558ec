"""Workers that start through `uv run`, slowly, or under a Ray that skips the grant hook."""

import functools
import json
import os
import sysconfig
import tempfile
import threading
from pathlib import Path

import pytest

from support.cluster import head, run, run_driver
from support.common import COMMANDS, NODE_PACKAGES, make_wheel, make_zip, write_files

ADDRESS = "127.0.0.1:6379"
REGISTER_TIMEOUT_S = 6
# A build backend that needs no download, and makes an editable wheel of `src`.
BACKEND = """
import os, tomllib, zipfile
def build_editable(folder, *args, **kwargs):
    name = tomllib.load(open("pyproject.toml", "rb"))["project"]["name"]
    info = f"{name}-1.0.dist-info/"
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.pth", os.path.abspath("src"))
        wheel.writestr(info + "METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(info + "RECORD", "")
    return os.path.basename(wheel.filename)
"""


@pytest.fixture(scope="module")
def wheels():
    """Starts a head, and yields the folder in which the tests' uv projects find their wheels."""
    place = {"prefix": "u", "dir": os.environ["RAY_TMPDIR"], "ignore_cleanup_errors": True}
    with tempfile.TemporaryDirectory(**place) as name, pytest.MonkeyPatch.context() as patch:
        wheels = Path(name) / "wheels"
        info = "ray_link-1.0.dist-info"
        files = {
            "ray_link.pth": f"import site; site.addsitedir('{NODE_PACKAGES}')\n",
            f"{info}/METADATA": "Metadata-Version: 2.1\nName: ray_link\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }
        make_zip(wheels / "ray_link-1.0-py3-none-any.whl", files)
        for variable in [each for each in os.environ if each.startswith("UV_")]:
            patch.delenv(variable)
        patch.setenv("PATH", str(COMMANDS), prepend=os.pathsep)
        patch.setenv("UV_PYTHON_DOWNLOADS", "never")
        patch.setenv("RAY_worker_register_timeout_seconds", str(REGISTER_TIMEOUT_S))
        with head(Path(name) / "ray", "--include-dashboard=true") as start:
            assert start.returncode == 0, start.stderr
            yield wheels


def uv_project(wheels, needs=(), more=""):
    """Returns the files of a uv project that imports Ray from the tests' own virtualenv."""
    settings = (
        '[project]\nname = "job"\nversion = "1"\nrequires-python = ">=3.11"\n'
        f"dependencies = {json.dumps(['ray_link', *needs])}\n"
        f'[tool.uv]\nno-index = true\nfind-links = ["{wheels}"]\n{more}'
    )
    return {"pyproject.toml": settings, ".python-version": sysconfig.get_python_version()}


def submit(project, command):
    flags = ["--address=http://127.0.0.1:8265", f"--working-dir={project}"]
    return run("ray", "job", "submit", *flags, "--", "sh", "-c", command, timeout=120)


def test_a_submitted_uv_run_job_has_its_workspace_extra_and_group(wheels, folder):
    for name in ("extra", "group", "added"):
        make_wheel(wheels, name)
    more = (
        '[tool.uv.workspace]\nmembers = ["packages/*"]\n'
        "[tool.uv.sources]\nmember = {workspace = true}\n"
        '[project.optional-dependencies]\nfast = ["extra"]\n'
        '[dependency-groups]\ntrain = ["group"]\n'
    )
    files = uv_project(wheels, ["member"], more) | {
        "scripts/main.py": "import ray\nnames = ['member', 'extra', 'group', 'added']\n"
        "look = ray.remote(lambda: [__import__(name).VERSION for name in names])\n"
        "print('seen', *ray.get(look.remote()))\n",
        "packages/member/backend.py": BACKEND,
        "packages/member/pyproject.toml": '[project]\nname = "member"\nversion = "1.0"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    }
    for version in ("old", "new"):
        write_files(folder, files | {"packages/member/src/member.py": f"VERSION = {version!r}"})
        job = submit(folder, "uv run --extra fast --group train --with added scripts/main.py")
        assert job.returncode == 0 and f"seen {version} 1.0 1.0 1.0" in job.stdout, job.stdout


def test_a_uv_run_that_cannot_start_a_worker_ends_the_job_and_says_why(wheels, folder):
    """Ray runs the workers' uv in the top folder, whose project lacks the extra."""
    inner = uv_project(wheels, more="[project.optional-dependencies]\ndev = []\n")
    inner["main.py"] = "import ray\nray.get(ray.remote(lambda: 1).remote())\n"
    write_files(folder, uv_project(wheels))
    write_files(folder / "sub", inner)
    job = submit(folder, "cd sub && uv run --extra dev main.py")
    assert job.returncode != 0 and "`dev`" in job.stdout, job.stdout + job.stderr


def test_a_uv_run_whose_first_sync_outlasts_four_worker_starts_succeeds(wheels, folder, web):
    """Each worker start hangs in the download of another wheel, until the raylet kills it."""
    paths = [make_wheel(folder, f"large{number}") for number in range(4)]
    unrequested, test_ended = set(), threading.Event()

    def serve(path):
        if path in unrequested:
            unrequested.remove(path)
            test_ended.wait()
        return path.read_bytes()

    for path in paths:
        web.files[f"/{path.name}"] = functools.partial(serve, path)
    needs = [f"{path.name.split('-')[0]} @ {web.http}/{path.name}" for path in paths]
    project = write_files(folder / "project", uv_project(wheels, needs))
    assert run("uv", "lock", "--no-cache", cwd=project).returncode == 0
    unrequested.update(paths)
    env = {"working_dir": str(project), "py_executable": "uv run --frozen python"}
    env["env_vars"] = {"UV_CONCURRENT_DOWNLOADS": "1"}
    code = f"""import ray
ray.init({ADDRESS!r}, runtime_env={env!r})
task = ray.remote(max_retries=0)(lambda: __import__("large3").VERSION)
assert ray.get(task.remote(), timeout=120) == "1.0"
"""
    try:
        driver = run("python", "-c", code)
    finally:
        test_ended.set()
    assert driver.returncode == 0, driver.stderr
    assert not unrequested


# With this sitecustomize.py, Ray's compiled code calls Ray's original function, even after rayenv
# has replaced that function with the grant hook.
UNCALLED_HOOK = """
import sys
if any(word.endswith("default_worker.py") for word in sys.argv):
    import ray._private.utils as utils
    hooks = {name: value for name, value in vars(utils).items() if "num_threads" in name}
    properties = {name: property(lambda _, value=value: value) for name, value in hooks.items()}
    utils.__class__ = type("Utils", (type(utils),), properties)
"""


def test_no_user_code_runs_under_a_ray_that_does_not_call_the_grant_hook(folder):
    write_files(folder, {"sitecustomize.py": UNCALLED_HOOK})
    code = f"""
class RunsWhenUnpickled:
    def __reduce__(self):
        return open, ("{folder}/ran", "w")
payload = RunsWhenUnpickled()
class Actor:
    held = payload
errors = []
for env in [{{"env_vars": {{"A": "1"}}}}, {{"py_executable": "/bin/false"}}]:
    task = ray.remote(runtime_env=env, max_retries=0)(lambda: payload)
    actor = ray.remote(runtime_env=env)(Actor)
    for start in (task.remote, lambda: actor.remote().__ray_ready__.remote()):
        try:
            ray.get(start(), timeout=60)
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.ActorDiedError) as error:
            errors.append(str(error))
answer(len(errors), "without calling the hook" in errors[1], "before it registered" in errors[3])
"""
    variables = {"RAYENV": "1", "PYTHONPATH": str(folder)}
    assert run_driver(code, variables, init={"log_to_driver": False}) == "4 True True"
    assert not (folder / "ran").exists()


def test_a_setup_hook_may_look_up_an_actor_before_any_task():
    code = """
class Registry:
    pass
registry = ray.remote(name="registry")(Registry).remote()
ray.get(registry.__ray_ready__.remote())
import pathlib, tempfile
folder = tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"])
hook = "import ray, sys\\ndef run(): sys.found = ray.get_actor('registry', 'shared')"
pathlib.Path(folder, "hook.py").write_text(hook)
variables = {"PYTHONPATH": folder, "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "hook.run"}
task = ray.remote(runtime_env={"env_vars": variables})(lambda: hasattr(sys, "found"))
answer(ray.get(task.remote(), timeout=60))
"""
    options = {"before": "import os, sys", "init": {"namespace": "shared"}}
    assert run_driver(code, {"RAYENV": "1"}, **options) == "True"
