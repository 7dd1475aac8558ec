"""Envs whose py_executable is `uv run`."""

import functools
import json
import os
import re
import sysconfig
import tempfile
import threading
import uuid
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version

from support.cluster import head, run
from support.common import COMMANDS, NODE_PACKAGES, make_wheel, make_zip, write_files
from support.jobs import run_job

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
        wheel.writestr(info + "entry_points.txt", f"[console_scripts]\\n{name}-tool = {name}:main")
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
    for text in ("old", "new"):
        write_files(folder, files | {"packages/member/src/member.py": f"VERSION = {text!r}"})
        job = submit(folder, "uv run --extra fast --group train --with added scripts/main.py")
        assert job.returncode == 0 and f"seen {text} 1.0 1.0 1.0" in job.stdout, job.stdout


def test_a_uv_run_that_cannot_start_a_worker_ends_the_job_and_says_why(wheels, folder):
    """Ray runs the workers' uv in the top folder, whose project lacks the extra."""
    inner = uv_project(wheels, more="[project.optional-dependencies]\ndev = []\n")
    inner["main.py"] = "import ray\nray.get(ray.remote(lambda: 1).remote())\n"
    write_files(folder, uv_project(wheels))
    write_files(folder / "sub", inner)
    job = submit(folder, "cd sub && uv run --extra dev main.py")
    assert job.returncode != 0 and "`dev`" in job.stdout, job.stdout + job.stderr


def test_a_uv_run_whose_first_sync_outlasts_four_worker_starts_succeeds(wheels, folder, web):
    """Each worker start hangs in the download of another wheel, until the raylet kills it.

    rayenv does not look inside a command that begins with `env`, so each worker runs uv.
    """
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
    env = {"working_dir": str(project), "py_executable": "env uv run --frozen python"}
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


LOOK = """
import importlib.metadata, shutil, subprocess
def output(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, **options).stdout.strip()
names = ("base", "extra", "group", "added", "member", "nearby")
show = f"import importlib.util as u; print([n for n in {names} if u.find_spec(n)])"
value = {
    "packages": sorted({(each.name, each.version) for each in importlib.metadata.distributions()}),
    "variables": {n: v for n, v in os.environ.items() if n not in ("_", "SHLVL", "RAY_JOB_ID")},
    "python": [sys.executable, shutil.which("python"), sys.version],
    "in children": [output("python", "-c", show), output(sys.executable, "-c", show, env={})],
    "tool": shutil.which("member-tool") and output("member-tool"),
    "files": sorted(set(os.listdir()) - {"__pycache__"}),
    "cwd": os.getcwd(),
}
"""
PACKAGED = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


@pytest.fixture
def workspace(wheels, folder):
    """Returns a function that makes an env for a new copy of a project, with an edit in it."""
    for name in ("base", "extra", "group", "added"):
        if not list(wheels.glob(f"{name}-*")):
            make_wheel(wheels, name)
    more = (
        '[tool.uv.workspace]\nmembers = ["packages/*"]\n[tool.uv.sources]\n'
        'member = {workspace = true}\nnearby = {path = "nearby", editable = true}\n'
        '[project.optional-dependencies]\nfast = ["extra"]\n'
        '[dependency-groups]\ntrain = ["group"]\n'
    )
    files = uv_project(wheels, ["base", "member", "nearby"], more) | {"vars.env": "FROM_FILE=1"}
    for path, name in (("packages/member", "member"), ("nearby", "nearby")):
        files[f"{path}/backend.py"] = BACKEND
        files[f"{path}/pyproject.toml"] = f'[project]\nname = "{name}"\nversion = "1.0"\n{PACKAGED}'
        files[f"{path}/src/{name}.py"] = "VERSION = 'first'\ndef main(): print(VERSION)"
    locked = write_files(folder / "locked", files)
    assert run("uv", "lock", cwd=locked).returncode == 0
    files["uv.lock"] = (locked / "uv.lock").read_text()

    def env_for(command, edits=None, **fields):
        name = uuid.uuid4().hex
        project = write_files(folder / name, {**files, "edit.txt": name, **(edits or {})})
        return {"working_dir": str(project), "py_executable": command, **fields}

    env_for.files = files
    return env_for


def without_own_paths(seen):
    text = json.dumps(seen).replace(seen["cwd"], "PROJECT")
    return json.loads(
        re.sub(r'/[^":]*/(builds-v\d+/\.tmp\w+|store/v1/py_executable/\w+/\w+/\w+)', "TEMP", text)
    )


@pytest.mark.parametrize(
    "options",
    [
        "--env-file vars.env",
        "--frozen --extra=fast --group train",
        "--locked --with added",
        "--isolated --all-extras",
        "--isolated --link-mode=copy --with added",
        "--no-project --no-index --find-links {wheels} --with ray_link",
        "--package member --no-sync --with ray_link",
    ],
)
def test_a_forked_worker_has_the_packages_and_variables_of_real_uv_run(options, workspace, wheels):
    command = f"uv run {options.format(wheels=wheels)} python"
    real, native = (
        run_job(workspace(text), LOOK, address=ADDRESS) for text in (f"env {command}", command)
    )
    assert native.template and not real.template
    assert without_own_paths(native.value) == without_own_paths(real.value)


def test_an_edit_reinstalls_no_dependency_and_forks_from_the_same_template(workspace):
    code = (
        "import base, member\nvalue = [base.__file__, member.VERSION, sys.executable, os.getcwd()]"
    )
    warm = {"warm_start": {"preload": ["base"]}}
    first = run_job(workspace("uv run python", **warm), code, address=ADDRESS)
    edits = {
        "packages/member/src/member.py": "VERSION = 'edited'",
        "pyproject.toml": workspace.files["pyproject.toml"].replace(
            'version = "1"', 'version = "2"'
        ),
    }
    second = run_job(workspace("uv run python", edits, **warm), code, address=ADDRESS)
    path, text, python, cwd = second.value
    assert [path, text, python] == [first.value[0], "edited", f"{cwd}/.venv/bin/python"]
    assert "/store/" in path and "base" in second.modules
    assert (first.template == second.template) == (Version(version("ray")) >= Version("2.61"))


@pytest.mark.parametrize("has_local_packages", [False, True])
def test_a_later_job_with_the_same_lock_gets_what_the_first_job_got(
    has_local_packages, workspace, wheels
):
    edits = {} if has_local_packages else uv_project(wheels, ["base"])
    if edits:
        locked = Path(workspace("", edits)["working_dir"])
        assert run("uv", "lock", cwd=locked).returncode == 0
        edits["uv.lock"] = (locked / "uv.lock").read_text()
    first, later = (run_job(workspace("uv run python", edits), LOOK, address=ADDRESS) for _ in "12")
    assert without_own_paths(later.value) == without_own_paths(first.value)
    if has_local_packages:
        path = "packages/member/pyproject.toml"
        needs = {
            path: workspace.files[path].replace("version", 'dependencies = ["added"]\nversion')
        }
        run_job(workspace("uv run python", needs), "import added", address=ADDRESS)


def test_a_job_sees_nothing_that_another_project_has_written_or_installed(workspace, wheels):
    spoil = f"""import base, subprocess
open(base.__file__, "a").write("\\nSPOILED = 1")
subprocess.run(["uv", "pip", "install", "--no-index", "-f", "{wheels}", "added"], check=True)
import importlib; importlib.invalidate_caches()
import added"""
    run_job(workspace("uv run python"), spoil, address=ADDRESS)
    code = (
        "import base, importlib.util as u\nvalue = [hasattr(base, 'SPOILED'), u.find_spec('added')]"
    )
    assert run_job(workspace("uv run python"), code, address=ADDRESS).value == [False, None]


def test_uv_in_a_task_sees_every_package_and_needs_no_cache(workspace, wheels, folder):
    newer = make_wheel(folder, "base", "2.0")
    code = f"""import importlib, subprocess
def uv(*words):
    variables = {{**os.environ, "UV_OFFLINE": "1", "UV_CACHE_DIR": "{folder}/empty"}}
    done = subprocess.run(["uv", *words], env=variables, capture_output=True, text=True, check=True)
    return done.stdout
value = ["base==1.0" in uv("pip", "freeze")]
uv("pip", "install", "{newer}")
importlib.invalidate_caches()
value.append(__import__("base").VERSION)"""
    assert run_job(workspace("uv run python"), code, address=ADDRESS).value == [True, "2.0"]
    code = "value = __import__('base').VERSION"
    assert run_job(workspace("uv run python"), code, address=ADDRESS).value == "1.0"


def test_uv_in_a_task_keeps_a_version_that_another_installer_has_put_in_venv(workspace, folder):
    newer = make_wheel(folder, "base", "2.0")
    code = f"""import glob, shutil, subprocess
# An interrupted copy of the dependencies has brought only this package's metadata.
(info,) = glob.glob(f"{{sys.prefix}}/lib/*/*/ray_link-*")
shutil.copytree(info, ".venv" + info.removeprefix(sys.prefix))
subprocess.run([os.environ["UV"], "pip", "install", "{newer}"], check=True)
subprocess.run("PATH=.venv/bin:$PATH uv --version", shell=True, check=True, timeout=30)
assert glob.glob(".venv/lib/*/*/ray_link.pth")
value = [os.path.basename(path) for path in glob.glob(".venv/lib/*/*/base-*")]"""
    assert run_job(workspace("uv run python"), code, address=ADDRESS).value == [
        "base-2.0.dist-info"
    ]


def test_a_dependency_that_searches_upwards_finds_the_projects_dotenv(workspace):
    code = """import base, pathlib
files = [each / ".env" for each in pathlib.Path(base.__file__).parents]
value = [each.read_text() for each in files if each.exists()]"""
    assert run_job(workspace("uv run python", {".env": "A=1"}), code, address=ADDRESS).value == [
        "A=1"
    ]


def test_an_env_that_adds_variables_leaves_the_jobs_own_workers_their_project(workspace):
    code = """import ray
def look():
    import base, member
    return base.__file__, member.VERSION
envs = [{"env_vars": {"A": "1"}}, {"env_vars": {"UV_LINK_MODE": "copy"}}, {"warm_start": False}]
value = [ray.get(ray.remote(runtime_env=env)(look).remote()) for env in envs] + [look()]"""
    seen = run_job(workspace("uv run python"), code, address=ADDRESS).value
    assert {text for _, text in seen} == {"first"} and "/store/" in seen[0][0]


def test_envs_with_other_options_on_one_project_get_their_own_packages(workspace):
    code = """import ray
def look():
    return __import__("extra").VERSION, __import__("member").VERSION
env = {"py_executable": "uv run --extra fast python"}
value = ray.get(ray.remote(runtime_env=env)(look).remote())"""
    assert run_job(workspace("uv run python"), code, address=ADDRESS).value == ("1.0", "first")


def test_a_sync_that_fails_is_a_setup_error_with_uvs_message(workspace):
    stale = {"pyproject.toml": workspace.files["pyproject.toml"].replace('"base", ', "")}
    with pytest.raises(
        AssertionError, match=r"(?s)RuntimeEnvSetupError.*`uv run` failed.*needs to be updated"
    ):
        run_job(workspace("uv run --locked python", stale), address=ADDRESS)
