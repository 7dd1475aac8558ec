"""A template serves later jobs, and a worker has nothing of the job that started its template."""

import json
import os
import re
import sys
import uuid
from importlib.metadata import version

import pytest
import ray
from packaging.version import Version

import rayenv
from support.cluster import SMALL, run
from support.common import from_folder, make_wheel, write_files

RAY_ALLOWS_IT = Version(version("ray")) >= Version("2.61")
DRIVER = """
import gc, json, multiprocessing.process, os, sys, psutil, ray
address, env, earlier, output = sys.argv[1:]
ray.init(address, runtime_env=json.loads(env))

def strings_in_memory():
    seen, left = set(), list(sys.modules.values())
    while left:
        # A namespace package's path compares its copy of sys.path with sys.path at each use.
        if id(each := left.pop()) not in seen and type(each).__name__ != "_NamespacePath":
            seen.add(id(each))
            left += [*each, *each.values()] if type(each) is dict else gc.get_referents(each)
            if type(each) is str:
                yield each

@ray.remote(num_cpus=0)
class Actor:
    def look(self, reversed_earlier, expression):
        print("printed by job", os.environ["RAY_JOB_ID"])
        context, parent = ray.get_runtime_context(), psutil.Process().parent()
        return {
            "template": parent.name() == "rayenv-template" and parent.pid,
            "jobs": [context.get_job_id(), os.environ["RAY_JOB_ID"], ray.put(1).job_id().hex()],
            "log": os.path.basename(os.readlink("/proc/self/fd/1")),
            "folders": [os.getcwd(), os.environ["PWD"], multiprocessing.process.ORIGINAL_DIR],
            "path": [entry for entry in sys.path if "runtime_resources" in entry],
            "leftovers": [
                text for text in strings_in_memory() if reversed_earlier in text[::-1]
                and text != reversed_earlier[::-1]
            ],
            "value": eval(expression),
        }

seen = ray.get(Actor.remote().look.remote(earlier[::-1], os.environ["EXPRESSION"]), timeout=60)
job = ray.get_runtime_context().get_job_id()
json.dump({**seen, "job": job}, open(output, "w"))
"""


@pytest.fixture(scope="module", autouse=True)
def node():
    rayenv.enable()
    ray.init(address="local", **{**SMALL, "include_dashboard": True})
    yield
    ray.shutdown()


@pytest.fixture
def job(folder):
    """Runs a job with these files as its working_dir. Tests do not share templates."""
    variables = {"RAY_TEST": uuid.uuid4().hex}

    def run_job(files, expression="0", earlier=None, env_vars=None, **fields):
        env = {"env_vars": {**variables, **(env_vars or {})}, **fields}
        if files is not None:
            env["working_dir"] = str(write_files(folder / uuid.uuid4().hex, files))
        name = os.path.basename(earlier["folders"][0]) if earlier else uuid.uuid4().hex
        words = [ray.get_runtime_context().gcs_address, json.dumps(env), name, folder / "seen"]
        result = run("python", "-c", DRIVER, *words, env={"EXPRESSION": expression}, cwd=folder)
        assert result.returncode == 0, result.stderr
        seen = json.loads((folder / "seen").read_text())
        assert seen["template"] and seen["jobs"] == [seen["job"]] * 3 and seen["job"] in seen["log"]
        assert len(set(seen["folders"])) == 1 and not seen["leftovers"]
        return seen

    return run_job


def assert_shared(*jobs):
    assert (len({seen["template"] for seen in jobs}) == 1) == RAY_ALLOWS_IT


@pytest.mark.parametrize("has_pip", [False, True])
def test_a_job_with_edited_code_forks_from_the_earlier_jobs_template(job, folder, has_pip):
    make_wheel(folder / "wheels", "tool")
    fields = {"pip": from_folder(folder / "wheels", "tool==1.0")} if has_pip else {}
    look = "[__import__('app').TEXT, os.getenv('SECRET')]"
    first = job({"app.py": "TEXT = 'old'"}, look, env_vars={"SECRET": "first's"}, **fields)
    second = job({"app.py": "TEXT = 'new'"}, look, first, **fields)
    assert [first["value"], second["value"]] == [["old", "first's"], ["new", None]]
    assert second["path"] == second["folders"][:1] != first["path"]
    assert_shared(first, second)


def test_a_later_job_may_add_and_drop_projects(job, folder):
    module = write_files(folder / "helper", {"__init__.py": "TEXT = 'helper'"})
    bare = job(None)
    full = job({"a.txt": ""}, "__import__('helper').TEXT", py_modules=[str(module)])
    assert full["value"] == "helper" and len(full["path"]) == 2
    assert_shared(bare, full)
    assert job(None)["path"] == []


@pytest.mark.parametrize("name", ["sitecustomize", "colorsys", "filelock"])
def test_a_project_with_a_module_that_the_start_imports_shares_no_template(job, name):
    # A worker imports filelock, looks for sitecustomize, and does neither for colorsys.
    own = {f"{name}.py": "MINE = True\nclass FileLock: pass\nclass Timeout: pass"}
    look = f"hasattr(sys.modules.get({name!r}), 'MINE')"
    is_imported = name != "colorsys"
    jobs = [job(files, look) for files in (own, {"a.txt": ""}, {**own, "b.txt": ""})]
    assert [seen["value"] for seen in jobs] == [is_imported, False, is_imported]
    if is_imported:
        assert len({seen["template"] for seen in jobs}) == 3
    else:
        assert_shared(*jobs)


def test_a_relative_entry_in_pythonpath_follows_each_jobs_folder(job):
    look, variables = "__import__('app').TEXT", {"PYTHONPATH": "src"}
    for text in ("old", "new"):
        assert job({"src/app.py": f"TEXT = {text!r}"}, look, env_vars=variables)["value"] == text


def preloading(folder, text):
    site = write_files(folder / "site-packages", {"library.py": f"import os, sys\n{text}"})
    return {"env_vars": {"PYTHONPATH": str(site)}, "warm_start": {"preload": ["library"]}}


def test_a_later_job_forks_from_a_template_with_installed_preloads(job, folder):
    text = "import importlib.metadata, tempfile\ntempfile.gettempdir()\n"
    text += "importlib.metadata.entry_points()\nVALUE = os.path.exists('settings.toml')"
    env, look = preloading(folder, text), "sys.modules['library'].VALUE"
    first = job({"a.txt": ""}, look, **env)
    second = job({"b.txt": ""}, look, first, **env)
    assert_shared(first, second)
    assert [second["value"], job({"settings.toml": ""}, look, **env)["value"]] == [False, True]


@pytest.mark.parametrize(
    "expression",
    [
        "os.getcwd()",
        "str(__import__('pathlib').Path.cwd())",
        "sorted(os.listdir())",
        "[each.name for each in __import__('pkgutil').iter_modules() if 'job' in each.name]",
        "[each for each in sys.path if 'runtime_resources' in each]",
        "os.environ['RAY_JOB_ID']",
        "open('shared.txt').read()",
        "__import__('shared').TEXT",
        "(c := __import__('socket').create_connection({address})).getsockname() + (c.close(),)",
        "print('x', file=open('{folder}/log', 'a'), flush=True) or os.path.getsize('{folder}/log')",
    ],
)
def test_a_later_job_gets_nothing_that_a_preload_has_learned_of_the_earlier_job(
    expression, job, folder, web
):
    env = preloading(
        folder, "VALUE = " + expression.format(address=web.server_address, folder=folder)
    )
    values = []
    for text in ("old", "new"):
        files = {f"{text}_job.py": "", "shared.txt": text, "shared.py": f"TEXT = {text!r}"}
        values.append(job(files, "sys.modules['library'].VALUE", **env)["value"])
    assert values[0] != values[1]


@pytest.mark.parametrize(
    "startup_code",
    [
        "import os, sys\nsys.path.append(os.path.abspath('lib'))",
        "import site\nsite.addsitedir('lib')",
        "try:\n    import hooks\nexcept ImportError:\n    pass",
    ],
)
def test_startup_code_outside_the_project_sees_each_jobs_project(job, folder, startup_code):
    site = write_files(folder / "site", {"sitecustomize.py": startup_code})
    variables = {"PYTHONPATH": str(site)}
    job({"lib/app.py": "TEXT = 'old'"}, env_vars=variables)
    files = {"lib/app.py": "TEXT = 'new'", "hooks.py": "import sys\nsys.path.append('lib')"}
    assert job(files, "__import__('app').TEXT", env_vars=variables)["value"] == "new"


def test_tqdms_search_through_all_variables_ties_a_template_to_no_job(job, folder):
    text = "import os\nOWN = {k: v for k, v in os.environ.items() if k.startswith('TQDM_')}"
    write_files(folder / "site-packages", {"tqdm/__init__.py": "", "tqdm/utils.py": text})
    env, look = preloading(folder, "import tqdm.utils"), "sys.modules['tqdm.utils'].OWN"
    assert_shared(*(job({name: ""}, look, **env) for name in ("a.txt", "b.txt")))
    env["env_vars"]["TQDM_DISABLE"] = "1"
    assert job({"c.txt": ""}, look, **env)["value"] == {"TQDM_DISABLE": "1"}


def test_wsgirefs_copy_of_the_variables_is_each_workers_own(job, folder):
    env = preloading(folder, "from wsgiref.handlers import BaseHandler")
    look = "sys.modules['library'].BaseHandler.os_environ.get('SECRET')"
    first = job({"a.txt": ""}, look, **{**env, "env_vars": {**env["env_vars"], "SECRET": "1"}})
    second = job({"b.txt": ""}, look, first, **env)
    assert [first["value"], second["value"]] == ["1", None]
    assert_shared(first, second)


def test_a_submitted_jobs_supervisor_is_forked():
    code = "import psutil; print('above:', [each.name() for each in psutil.Process().parents()])"
    address = f"--address=http://{ray._private.worker.global_worker.node.webui_url}"
    result = run("ray", "job", "submit", address, "--", sys.executable, "-c", code)
    assert re.search(r"'ray::JobSuperv[^']*', 'rayenv-template'", result.stdout), result.stdout
