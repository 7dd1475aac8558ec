"""`"preload": "auto"`, and the node's own preloads."""

import json
import uuid
from importlib.metadata import version

import pytest
import ray
from packaging.version import Version

from support.cluster import head, report, run
from support.common import until, write_files
from support.jobs import run_job
from support.warm import start

RAY_ALLOWS_LATER_JOBS = Version(version("ray")) >= Version("2.61")
SLOW = "import os, time\ntime.sleep(0.3)\nPID = os.getpid()\nMODE = os.getenv('{}_MODE')\n"


@pytest.fixture
def site(folder, monkeypatch):
    """Installs slow packages on the node. Each reads a variable of its own as it is imported."""
    files = {f"{name}.py": SLOW.format(name.upper()) for name in ("alpha", "beta")}
    files |= {"quick.py": "", "threaded.py": SLOW + "import threading\n"}
    files["threaded.py"] += "threading.Thread(target=time.sleep, args=[99], daemon=True).start()"
    monkeypatch.setenv("PYTHONPATH", str(write_files(folder / "site-packages", files)))
    monkeypatch.setenv("RAYENV_CACHE_DIR", str(folder / "cache"))
    return folder / "site-packages"


def auto(folder, **fields):
    """Returns an env with a newly edited working_dir."""
    project = write_files(folder / uuid.uuid4().hex, {"app.py": SLOW + f"# {uuid.uuid4()}"})
    return {"working_dir": str(project), "warm_start": {"preload": "auto"}, **fields}


def await_template(*preloads):
    def find():
        ready = (each for each in report("status")["templates"] if each["state"] == "ready")
        return next((each["pid"] for each in ready if each["preloads"] == [*preloads]), None)

    return until(find)


def test_slow_installed_imports_are_preloaded_for_later_jobs_and_after_a_restart(
    warm_node, site, folder
):
    code = "import alpha, app, quick\nvalue = alpha.PID"
    with warm_node():
        assert "alpha" not in run_job(auto(folder), code).modules
        template = await_template("alpha")
        later = run_job(auto(folder), code)
        assert later.modules & {"alpha", "app", "quick"} == {"alpha"}
        assert (later.value == template) == RAY_ALLOWS_LATER_JOBS
    (saved,) = (folder / "cache/imports").iterdir()
    assert json.loads(saved.read_text())["format"] == 1
    with warm_node():
        assert "alpha" in run_job(auto(folder), code).modules
        write_files(folder / "own", {"alpha.py": "PID = 'the job\\'s own'"})
        own = run_job(
            {**auto(folder), "working_dir": str(folder / "own")}, "import alpha\nvalue = alpha.PID"
        )
        assert own.value == "the job's own" and "alpha" not in own.modules


def test_a_package_that_is_unsafe_or_reads_a_changed_variable_is_never_picked(
    warm_node, site, folder
):
    code = "os.environ['BETA_MODE'] = 'set'\nimport threaded, beta, alpha\nvalue = beta.MODE"
    with warm_node():
        assert run_job(auto(folder), code).value == "set"
        await_template("alpha")
        later = run_job(auto(folder), code)
        assert later.value == "set" and later.modules & {"alpha", "beta", "threaded"} == {"alpha"}


@pytest.mark.parametrize("preload", ["auto", ["alpha", "beta"]])
def test_a_preload_that_has_missed_a_changed_variable_is_reported_and_left_out(
    preload, warm_node, site, driver_output
):
    env = {"warm_start": {"preload": preload}}

    def change_and_import():
        import inspect
        import os
        import sys

        had = {"alpha", "beta"} & sys.modules.keys()
        inspect.getmodule(sys._getframe())  # This looks at every module, but imports none.
        assert not any(hasattr(sys.modules[name], "missing") for name in had)
        import alpha  # noqa: F401

        os.environ["ALPHA_MODE"] = os.environ["BETA_MODE"] = "set"
        import beta

        return had, beta.MODE

    with warm_node():
        start(env).ask(lambda: [__import__(name).PID for name in ("alpha", "beta")])
        await_template("alpha", "beta")
        assert start(env).ask(change_and_import) == ({"alpha", "beta"}, None)
        driver_output("a worker changed BETA_MODE and then imported beta")
        assert start(env).ask(change_and_import) == ({"alpha"}, "set")


def test_the_only_preload_is_left_out_too_and_the_next_job_is_told(warm_node, site, folder):
    code = "os.environ['ALPHA_MODE'] = 'set'\nimport alpha\nvalue = alpha.MODE"
    with warm_node():
        run_job(auto(folder), "import alpha")
        await_template("alpha")
        assert run_job(auto(folder), code).value is None
        later = run_job(auto(folder), code, linger_s=1)
        assert later.value == "set" and "alpha is not preloaded: a worker changed" in later.output
        until(lambda: not any(each["preloads"] for each in report("status")["templates"]))


def test_a_module_beside_the_drivers_script_wins_over_the_nodes_preload(warm_node, site, folder):
    driver = "import ray\nray.init('auto')\n"
    driver += "print('seen', ray.get(ray.remote(lambda: __import__('alpha').PID).remote()))"
    job = write_files(folder / "job", {"alpha.py": "PID = 'own'", "main.py": driver})
    with warm_node(preload=["alpha"]):
        await_template("alpha")
        address = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
        assert "seen own" in run("python", job / "main.py", env=address).stdout


def test_a_finder_that_asks_all_other_finders_still_works(warm_node):
    def import_missing_module():
        import sys

        class Finder:
            def find_spec(self, *args):
                specs = (each.find_spec(*args) for each in sys.meta_path if each is not self)
                return next(filter(None, specs), None)

        sys.meta_path.append(Finder())
        try:
            __import__("no_such_module")
        except ImportError as error:
            return error.name

    with warm_node():
        assert start({}).ask(import_missing_module) == "no_such_module"


def test_a_finder_may_give_a_path_object_as_a_modules_origin(warm_node):
    def import_from_finder():
        import importlib.machinery
        import pathlib
        import sys

        class Finder:
            def find_spec(self, name, *args):
                return importlib.machinery.ModuleSpec(
                    name, None, origin=pathlib.Path("/a"), is_package=True
                )

        sys.meta_path.append(Finder())
        name = __import__("made_up").__name__
        sys.meta_path.pop()
        return name

    with warm_node():
        assert start({}).ask(import_from_finder) == "made_up"


def test_the_nodes_list_is_loaded_before_the_first_job(site, folder):
    settings = {"warm_start": {"preload": ["not_installed", "threaded", "alpha"]}}
    (folder / "node.yaml").write_text(json.dumps(settings))
    address = "127.0.0.1:6379"
    with head(folder / "ray", env={"RAYENV_CONFIG": str(folder / "node.yaml")}) as started:
        assert started.returncode == 0, started.stderr
        until(lambda: run("rayenv", "status").returncode == 0)
        template = await_template("alpha")
        job = run_job({"working_dir": auto(folder)["working_dir"]}, address=address)
        assert job.modules & {"alpha", "threaded"} == {"alpha"} or not RAY_ALLOWS_LATER_JOBS
        assert (job.template == template) == RAY_ALLOWS_LATER_JOBS
        assert "alpha" not in run_job({"warm_start": {"preload": []}}, address=address).modules


def test_the_nodes_auto_serves_envs_that_ask_for_nothing(warm_node, site):
    with warm_node(preload="auto"):
        start({"env_vars": {"A": "1"}}).ask(lambda: __import__("alpha").PID)
        template = await_template("alpha")
        assert start({"env_vars": {"A": "2"}}).template == template


def test_the_status_names_slow_imports_and_nothing_is_preloaded_unasked(warm_node, site, folder):
    with warm_node():
        worker = start({"env_vars": {"A": "1"}})
        worker.ask(lambda: [__import__(name).__name__ for name in ("quick", "alpha")])
        (slow,) = until(lambda: report("status")["environments"][0]["slow_imports"])
        assert slow["name"] == "alpha" and slow["seconds"] >= 0.3
        assert "slow import: alpha, " in run("rayenv", "status").stdout
        assert start({"env_vars": {"A": "2"}}).template == worker.template
        assert not (folder / "cache/imports").exists()


def test_the_driver_hears_once_why_its_preloads_are_not_used(warm_node, driver_output):
    env = {"py_executable": "env python", "warm_start": {"preload": ["json"]}}
    with warm_node():
        assert [start(env).template for _ in range(2)] == [None, None]
        output = driver_output("the worker's interpreter is a command other than Python")
        assert output.count("the workers that preload json start plainly") == 1
