"""A task gives the same result in a forked worker as in a newly started Python."""

import builtins
import ctypes
import importlib
import os
import pickle
import shutil
import subprocess
import sys
import threading
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray

import rayenv
from support.cluster import SMALL
from support.common import (
    CHECKOUT,
    NODE_PACKAGES,
    TIMEOUT_S,
    is_alive,
    make_zip,
    require,
    until,
    write_files,
)
from support.warm import name_of, start


@pytest.fixture(scope="module", autouse=True)
def node():
    rayenv.enable()
    ray.init(address="local", **SMALL)
    yield
    ray.shutdown()


def run_forked(env, function, **options):
    """Returns the function's result from a new forked worker. The task has no argument."""
    options = {"num_cpus": 0, "max_calls": 1, "max_retries": 0, **options}
    task = ray.remote(runtime_env=env, **options)(lambda: (function(), os.getppid()))
    result, parent = ray.get(task.remote(), timeout=TIMEOUT_S)
    assert name_of(parent) == "rayenv-template"
    return result


def attribute_of(module, name):
    return lambda: getattr(importlib.import_module(module), name, None)


BLAS_THREADS = """import numpy
path = next(line.split()[-1] for line in open("/proc/self/maps") if "openblas" in line)
VALUE = ctypes.CDLL(path).scipy_openblas_get_num_threads64_()"""
SET_BEFORE_IMPORT = {
    "OMP_NUM_THREADS": ("2", BLAS_THREADS, 2),
    "OPENBLAS_NUM_THREADS": ("2", BLAS_THREADS, 2),
    "ARROW_DEFAULT_MEMORY_POOL": (
        "system",
        "import pyarrow\nVALUE = pyarrow.default_memory_pool().backend_name",
        "system",
    ),
    "NUMPY_MADVISE_HUGEPAGE": (
        "0",
        "import numpy\nVALUE = numpy._core.multiarray._get_madvise_hugepage()",
        False,
    ),
    "NPY_DISABLE_CPU_FEATURES": (
        "X86_V3 AVX2",
        "from numpy.lib.introspect import opt_func_info\n"
        "VALUE = opt_func_info('^add$', 'float64')['add']['ddd']['current'][:8]",
        "baseline",
    ),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A working_dir in which each module sets one variable and then imports a library."""
    files = {
        f"sets_{name}.py": f"import ctypes, os\nos.environ[{name!r}] = {value!r}\n{code}\n"
        for name, (value, code, _) in SET_BEFORE_IMPORT.items()
    }
    return make_zip(tmp_path_factory.mktemp("project") / "project.zip", files)


@pytest.mark.parametrize("variable", SET_BEFORE_IMPORT)
def test_a_variable_set_at_the_top_of_a_module_reaches_the_library(variable, project):
    require(len(os.sched_getaffinity(0)) > 1, "one core cannot show a pool's size")
    look = attribute_of(f"sets_{variable}", "VALUE")
    assert run_forked({"working_dir": project}, look, num_cpus=1) == SET_BEFORE_IMPORT[variable][2]


def test_a_thread_count_set_before_importing_a_preloaded_library_takes_effect(project):
    require(len(os.sched_getaffinity(0)) > 1, "one core cannot show a pool's size")
    env = {"working_dir": project, "warm_start": {"preload": ["numpy"]}}
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        assert run_forked(env, attribute_of(f"sets_{variable}", "VALUE"), num_cpus=1) == 2


def test_a_task_can_put_its_own_copy_of_a_library_first_on_the_path(folder):
    write_files(folder, {"starlette/__init__.py": "COPY = 'vendored'"})

    def look():
        sys.path.insert(0, str(folder))
        return getattr(importlib.import_module("starlette"), "COPY", None)

    assert run_forked({"env_vars": {"CASE": "path"}}, look) == "vendored"


@pytest.mark.parametrize(
    "first_import", ["pyarrow.json", "pydantic.v1", "ray._common.pydantic_compat", "ray.serve"]
)
def test_rays_serializers_are_registered_as_their_libraries_are_imported(first_import):
    def look():
        for name in (first_import, "pyarrow", "pydantic", "starlette"):
            importlib.import_module(name)
        registered = {each.__name__ for each in ray.cloudpickle.CloudPickler.dispatch}
        one_row = sys.modules["pyarrow"].table({"a": range(100_000)}).slice(0, 1)
        # Without Ray's serializer, a pickled slice contains its whole table.
        return registered, len(ray.cloudpickle.dumps(one_row)) < len(pickle.dumps(one_row)) / 100

    worker = start({"env_vars": {"CASE": "serializers"}})
    registered, is_small = worker.ask(look)
    assert worker.template and is_small
    assert registered >= {"Table", "Schema", "ReadOptions", "ModelField", "State"}


@pytest.mark.parametrize("kind", ["a threaded actor", "the actor's own thread"])
def test_rays_libraries_are_imported_before_a_second_thread_could_race_for_them(kind):
    def loaded():
        return sys.modules.keys() & {"numpy", "pyarrow", "pydantic", "starlette"}

    def loaded_in_a_thread():
        with ThreadPoolExecutor() as pool:
            return pool.submit(loaded).result()

    env = {"env_vars": {"CASE": "threads"}}
    if kind == "a threaded actor":
        worker = start(env, max_concurrency=2)
        found = worker.ask(loaded)
    else:
        worker = start(env)
        assert worker.ask(loaded) == set()
        found = worker.ask(loaded_in_a_thread)
    assert worker.template and found == {"numpy", "pyarrow", "pydantic", "starlette"}


def test_rays_libraries_are_imported_before_a_task_forks():
    def import_in_a_sandbox():
        if (child := os.fork()) == 0:
            try:
                os.putenv = None  # HumanEval's grader does this. NumPy's import calls putenv.
                os._exit(importlib.import_module("numpy").zeros(7).size)
            finally:
                os._exit(1)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    worker = start({"env_vars": {"CASE": "sandbox"}})
    assert worker.template and worker.ask(import_in_a_sandbox) == 7


def test_rays_libraries_survive_code_that_restores_sys_modules():
    def import_twice():
        from unittest import mock

        results = []
        for _ in range(2):
            with mock.patch.dict(sys.modules):
                names = ("numpy.linalg", "pyarrow", "pydantic")
                linalg, pyarrow, pydantic = map(importlib.import_module, names)
                length = pydantic.TypeAdapter(int).validate_python(linalg.norm([3, 4]))
                results += pyarrow.array([length]).to_numpy().tolist()
        return results

    worker = start({"env_vars": {"CASE": "restored"}})
    assert worker.template and worker.ask(import_twice) == [5, 5]


@pytest.mark.parametrize("base", [object, dict])
def test_forked_actor_instances_have_different_memory_addresses(base):
    @ray.remote(num_cpus=0, runtime_env={"env_vars": {"CASE": "addresses"}})
    class Writer(base):
        def identity(self):
            return id(self), os.getppid()

    actors = [Writer.remote() for _ in range(8)]
    addresses, parents = zip(*ray.get([actor.identity.remote() for actor in actors]), strict=True)
    assert {name_of(parent) for parent in parents} == {"rayenv-template"}
    assert len(set(addresses)) >= 7  # Two addresses may be equal by chance.


def test_the_main_thread_has_the_workers_own_native_id():
    def ids():
        return threading.main_thread().native_id, os.getpid()

    native_id, pid = run_forked({"env_vars": {"CASE": "ids"}}, ids)
    assert native_id == pid


def test_a_worker_that_loses_the_cpu_as_it_exits_still_flushes_its_files(folder):
    """Forces the race that agent/warm/interposer/threads.cc describes."""
    library = folder / "stall.so"
    source = CHECKOUT / "tests/programs/stall_thread_creation.cc"
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    # These tunables fill new memory with a byte that is invalid in a mutex.
    tunables = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=16"
    env = {"env_vars": {"LD_PRELOAD": str(library), "GLIBC_TUNABLES": tunables}}

    def leave_a_file_open():
        builtins.log = open(folder / "log", "w")  # noqa: SIM115
        builtins.log.write("done")
        ctypes.CDLL(None).stall_next_thread_creation()
        return os.getpid()

    for _ in range(3):
        pid = run_forked(env, leave_a_file_open)
        until(lambda pid=pid: not is_alive(pid))
        assert (folder / "log").read_text() == "done"


def test_a_preloads_objects_are_finalized_at_exit(folder):
    text = f"""
class Cycle:
    def __del__(self, open=open):
        open('{folder}/finalized', 'w').close()
kept = Cycle()
kept.itself = kept
"""
    write_files(folder, {"mine.py": text})
    env = {"env_vars": {"PYTHONPATH": str(folder)}, "warm_start": {"preload": ["mine"]}}
    pid = run_forked(env, os.getpid)
    until(lambda: not is_alive(pid))
    assert (folder / "finalized").exists()


@pytest.fixture
def packages(folder):
    """The site-packages of a virtualenv that may be changed, with its own copy of PyYAML."""
    venv.create(folder / "venv", symlinks=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "node.pth").write_text(f"import site; site.addsitedir('{NODE_PACKAGES}')\n")
    shutil.copytree(NODE_PACKAGES / "yaml", packages / "yaml")
    return packages


def env_of(packages, **variables):
    return {"py_executable": str(packages.parents[2] / "bin/python"), "env_vars": variables}


def append_mark(path):
    with open(path, "a") as file:
        file.write("\nMARK = 'new'\n")


def test_a_new_worker_sees_each_change_to_site_packages(packages, folder):
    env = env_of(packages)
    assert run_forked(env, attribute_of("yaml.error", "MARK")) is None

    append_mark(packages / "yaml/error.py")
    assert run_forked(env, attribute_of("yaml.error", "MARK")) == "new", "an edit"

    shutil.move(packages / "yaml", folder / "old")
    shutil.copytree(folder / "old", packages / "yaml")
    append_mark(packages / "yaml/nodes.py")
    assert run_forked(env, attribute_of("yaml.nodes", "MARK")) == "new", "an upgrade"

    write_files(folder, {"one/editable.py": "MARK = 'one'", "two/moved.py": "MARK = 'two'"})
    (packages / "__editable__.project.pth").write_text(f"{folder}/one\n")
    other_trial = env_of(packages, TRIAL="2")
    assert run_forked(other_trial, attribute_of("editable", "MARK")) == "one", "a new .pth file"

    (packages / "__editable__.project.pth").write_text(f"{folder}/two\n")
    assert run_forked(env, attribute_of("moved", "MARK")) == "two", "an edited .pth file"


def test_a_new_worker_searches_a_library_folder_that_was_made_later(folder):
    env = {"env_vars": {"LD_LIBRARY_PATH": str(folder / "libs")}}
    run_forked(env, os.getpid)
    source = write_files(folder, {"libs/a.c": "int answer(void) { return 42; }"}) / "libs/a.c"
    subprocess.run(["cc", "-shared", source, "-o", folder / "libs/libanswer.so"], check=True)
    assert run_forked(env, lambda: ctypes.CDLL("libanswer.so").answer()) == 42


def test_a_new_module_on_the_path_replaces_the_template_and_other_new_files_do_not(folder):
    env = {"env_vars": {"PYTHONPATH": f"{folder}/later:{folder}"}}
    template = start(env).template
    written = ["model.pth", "json.txt", "results/a.csv", "__pycache__/json.pyc", "helper.py"]
    write_files(folder, dict.fromkeys(written, "MARK = 'new'"))
    worker = start(env)
    assert worker.template == template and worker.ask(attribute_of("helper", "MARK")) == "new"

    shutil.copytree(NODE_PACKAGES / "yaml", folder / "yaml")
    append_mark(folder / "yaml/__init__.py")
    assert run_forked(env, attribute_of("yaml", "MARK")) == "new", "it hides an imported module"

    write_files(folder, {"later/sitecustomize.py": "import sys\nsys.MARK = 'new'"})
    assert run_forked(env, attribute_of("sys", "MARK")) == "new", "Python looked for it in vain"


@pytest.mark.parametrize(
    "expression",
    ["open(PATH).read()", "numpy.fromfile(PATH, 'S3')[0].decode()", "read_with_libc()"],
)
def test_a_new_worker_sees_a_change_to_a_file_that_a_preload_read(expression, folder):
    text = f"""
import ctypes, numpy
PATH = '{folder}/weights'
def read_with_libc():
    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(4)
    descriptor = libc.open(PATH.encode(), 0)
    libc.read(descriptor, buffer, 3), libc.close(descriptor)
    return buffer.value.decode()
WEIGHTS = {expression}
"""
    write_files(folder, {"mine.py": text})
    env = {"env_vars": {"PYTHONPATH": str(folder)}, "warm_start": {"preload": ["mine"]}}
    for weights in ("old", "new"):
        (folder / "weights").write_text(weights)
        assert run_forked(env, attribute_of("mine", "WEIGHTS")) == weights


@pytest.mark.parametrize(
    "files",
    [
        {"sitecustomize.py": "import os, sys\nsys.own_value = os.getpid()"},
        {"own.pth": "import sys, uuid; sys.own_value = uuid.uuid4().hex"},
        {
            "own.pth": "import tracing",
            "tracing.py": "import sys\nfrom os import urandom as draw\nsys.own_value = draw(8)",
        },
    ],
    ids=["sitecustomize", "pth", "module of a pth"],
)
def test_startup_code_that_makes_a_value_for_each_process_runs_in_each_worker(files, packages):
    write_files(packages, files)
    workers = [start(env_of(packages)) for _ in range(2)]
    assert len({worker.ask(lambda: sys.own_value) for worker in workers}) == 2
