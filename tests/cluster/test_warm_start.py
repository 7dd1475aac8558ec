"""Which workers are forked, from which template, and what happens when forking fails."""

import ctypes
import ctypes.util
import importlib
import os
import random
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import ray
from ray.exceptions import RuntimeEnvSetupError

import rayenv
from support.cluster import SMALL, logs_of, report, run
from support.common import from_folder, is_alive, make_wheel, make_zip, require, until, write_files
from support.conda import make_channel
from support.probe import Journal
from support.warm import Actor, name_of, named, start, start_all


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    return Journal(tmp_path_factory.mktemp("probe") / "journal")


@pytest.fixture(scope="module", autouse=True)
def logs(journal, tmp_path_factory):
    conda = make_channel(tmp_path_factory.mktemp("conda"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**journal.variables(), **conda}.items():
            patch.setenv(name, value)
        rayenv.enable()
        yield logs_of(ray.init(address="local", num_gpus=1, **SMALL))
        ray.shutdown()


@pytest.fixture
def preloading(folder):
    """Makes envs that preload the module `mine`, which has the given text."""

    def with_module(text):
        write_files(folder / "code", {"mine.py": text})
        return lambda **variables: {
            "env_vars": {"PYTHONPATH": str(folder / "code"), **variables},
            "warm_start": {"preload": ["mine"]},
        }

    return with_module


def fresh(**fields):
    """Returns an env that shares no template with the env of any other test."""
    return {"env_vars": {"PYTHONPATH": f"/{uuid.uuid4().hex}"}, **fields}


def test_workers_with_and_without_an_env_are_forked_and_the_status_says_so():
    workers = start_all([{}, {"env_vars": {"A": "1"}}, {"warm_start": True}, {"warm_start": False}])
    assert [bool(worker.template) for worker in workers] == [True, True, True, False]
    listed = {worker["pid"]: worker["warm"] for worker in report("status")["workers"]}
    assert [listed[worker.pid] for worker in workers] == [True, True, True, False]
    assert f"{workers[0].pid} worker warm" in " ".join(run("rayenv", "status").stdout.split())
    until(lambda: all(psutil.Process(pid).children() for pid in named("rayenv-launch")))


@pytest.mark.parametrize("field", ["pip", "uv", "conda"])
def test_workers_of_pip_uv_and_conda_envs_are_forked(field, folder):
    make_wheel(folder, "greeter")
    env = {field: "named" if field == "conda" else from_folder(folder, "greeter")}
    version = "2.0" if field == "conda" else "1.0"
    one, other = start_all([env, env])
    assert one.template and one.template == other.template
    assert other.ask(lambda: __import__("greeter").VERSION) == version


def test_a_value_that_conda_activation_derives_from_a_variable_is_not_shared():
    workers = [start({"conda": "named", "env_vars": {"WHO": who}}) for who in ("me", "you")]
    assert [each.ask(lambda: os.environ["GREETED"]) for each in workers] == ["2.0 me", "2.0 you"]


def test_a_new_conda_activation_script_that_uses_the_pid_runs_for_each_worker():
    env = {"conda": "named", "env_vars": {"CASE": "activation"}}
    prefix = Path(start(env).ask(lambda: os.environ["CONDA_PREFIX"]))
    script = prefix / "etc/conda/activate.d/later.sh"
    script.write_text("export LATER=$$\n")
    try:
        workers = start_all([env, env])
    finally:
        script.unlink()
    assert len({worker.ask(lambda: os.environ["LATER"]) for worker in workers}) == 2


def test_a_worker_with_a_wrapper_or_a_py_executable_command_or_script_is_not_forked(folder):
    script = folder / "python-logged"
    script.write_text(f'#!/bin/sh\necho ran >>{folder}/runs\nexec {sys.executable} "$@"\n')
    script.chmod(0o755)
    envs = [{"py_executable": str(script)}] * 2
    envs += [{"py_executable": f"nice {sys.executable}"}, {"first": {"wrap": ["nice"]}}]
    assert [worker.template for worker in start_all(envs)] == [None] * 4
    assert (folder / "runs").read_text() == "ran\n" * 2


def test_workers_that_differ_in_env_vars_share_a_template_but_no_state():
    base = fresh()["env_vars"]
    first = start({"env_vars": {**base, "TRIAL": "0", "SECRET": "first's"}})
    first.ask(lambda: [os.environ.update(LEFT="1"), setattr(ray, "left", 1), os.chdir("/")])
    others = start_all([{"env_vars": {**base, "TRIAL": f"{n} é"}} for n in range(1, 4)])
    assert {worker.template for worker in others} == {first.template} != {None}

    def look():
        everywhere = [os.environ, psutil.Process().environ(), subprocess.getoutput("env")]
        left = [name in each for name in ("SECRET", "LEFT") for each in everywhere]
        return os.environ["TRIAL"], any(left), hasattr(ray, "left"), os.getcwd()

    expected = [(f"{n} é", False, False, os.getcwd()) for n in range(1, 4)]
    assert [worker.ask(look) for worker in others] == expected


@pytest.mark.parametrize(
    ("expression", "is_forked"),
    [
        ("os.environ.get('MODE')", True),
        ("(getenv(b'MODE') or b'').decode() or None", True),
        # These preloads could have read any variable, such as the worker's GPUs or thread count.
        ("dict(os.environ).get('MODE')", False),
        ("subprocess.getoutput('echo $MODE') or None", False),
    ],
)
def test_a_variable_that_the_preload_reads_is_never_shared(expression, is_forked, preloading):
    env = preloading(
        "import ctypes, os, subprocess\n"
        "getenv = ctypes.CDLL(None).getenv; getenv.restype = ctypes.c_char_p\n"
        f"MODE = {expression}"
    )
    workers = start_all([env(), env(MODE="a"), env(MODE="b")])
    assert [bool(worker.template) for worker in workers] == [is_forked] * 3
    assert [worker.ask(lambda: __import__("mine").MODE) for worker in workers] == [None, "a", "b"]


def test_a_preload_that_only_looks_for_a_library_or_its_own_variables_allows_forking(preloading):
    env = preloading("import ctypes.util, fsspec\nLIBRARY = ctypes.util.find_library('m')")
    worker = start(env(FSSPEC_S3_ANON="yes"))
    assert worker.template
    assert worker.ask(lambda: sys.modules["fsspec"].config.conf) == {"s3": {"anon": "yes"}}


COMPILED_READ = "getenv = ctypes.CDLL(None).getenv; getenv.restype = ctypes.c_char_p\n"


@pytest.mark.parametrize(
    "text",
    [
        COMPILED_READ + "SEEN = getenv(b'{name}').decode()",
        "SEEN = os.environ['{name}']\nsubprocess.run(['uname'])",
        "SEEN = os.environ.copy()['{name}']",
        "SEEN = subprocess.getoutput('echo ${name}')",
    ],
    ids=["compiled", "and a command", "copy", "command"],
)
@pytest.mark.parametrize(
    ("name", "grant"), [("CUDA_VISIBLE_DEVICES", "0"), ("OMP_NUM_THREADS", "2")]
)
def test_a_preload_sees_the_workers_own_gpu_and_thread_count(text, name, grant, preloading):
    env = preloading("import ctypes, os, subprocess\n" + text.format(name=name))
    worker = start(env(CUDA_VISIBLE_DEVICES="0,1"), num_gpus=1, num_cpus=2)
    assert worker.ask(lambda: __import__("mine").SEEN) == grant
    ray.kill(worker.actor)


def test_a_preload_under_conda_sees_the_workers_own_gpu(preloading):
    env = preloading(f"import ctypes\n{COMPILED_READ}SEEN = getenv(b'CUDA_VISIBLE_DEVICES')")
    worker = start({**env(), "conda": "named"}, num_gpus=1)
    assert worker.ask(lambda: __import__("mine").SEEN) == b"0"
    ray.kill(worker.actor)


@pytest.mark.parametrize("library", ["libgomp.so.1", "libomp.so.5"])
def test_openmps_thread_count_matches_the_grant_in_every_thread(library, preloading):
    require(ctypes.util.find_library(library[3:].partition(".")[0]), f"there is no {library}")
    env = preloading(
        f"import ctypes\ncount = ctypes.CDLL({library!r}).omp_get_max_threads\ncount()"
    )

    def look():
        with ThreadPoolExecutor() as pool:
            return sys.modules["mine"].count(), pool.submit(sys.modules["mine"].count).result()

    for cpus in (2, 1):
        worker = start(env(), num_cpus=cpus, max_concurrency=2)
        assert worker.template and worker.ask(look) == (cpus, cpus)
        ray.kill(worker.actor)


@pytest.mark.parametrize("module", ["random", "numpy.random"])
def test_a_fork_keeps_the_random_seed_that_a_preload_set(module, preloading):
    worker = start(preloading(f"import {module} as generator\ngenerator.seed(7)")())
    generator = importlib.import_module(module)
    expected = (random.Random if generator is random else generator.RandomState)(7).random()
    assert worker.ask(lambda: __import__("mine").generator.random()) == expected


@pytest.mark.parametrize("expression", ["os.environ['MODE']", "os.environ.copy()['MO' + 'DE']"])
def test_a_variable_that_sitecustomize_reads_is_never_shared(expression, folder):
    write_files(folder, {"sitecustomize.py": f"import os\nMODE = {expression}"})
    workers = [start({"env_vars": {"PYTHONPATH": str(folder), "MODE": mode}}) for mode in "ab"]
    assert [each.ask(lambda: sys.modules["sitecustomize"].MODE) for each in workers] == ["a", "b"]


def test_a_preload_is_imported_once_until_its_file_changes(preloading, folder):
    text = f"with open('{folder}/imports', 'a') as file: file.write('x')\nVERSION = "
    env = preloading(text + "1")
    workers = start_all([env(TRIAL=str(number)) for number in range(3)])
    assert [worker.ask(lambda: sys.modules["mine"].VERSION) for worker in workers] == [1] * 3
    assert (folder / "imports").read_text() == "x"
    edited = start(preloading(text + "'two'")())
    assert edited.template and edited.ask(lambda: sys.modules["mine"].VERSION) == "two"


def test_a_preload_file_that_changes_while_the_template_loads_is_imported_again(preloading, folder):
    edit = "with open(__file__, 'w') as file: file.write('VERSION = 2 # edited')"
    env = preloading(f"VERSION = 1\n{edit}")()
    assert [start(env).ask(lambda: __import__("mine").VERSION) for _ in range(2)] == [2, 2]


def test_a_preloads_saved_stdout_and_own_thread_count_work_in_a_fork(preloading):
    text = "import os, sys\nOUT = sys.stdout\nos.environ['OMP_NUM_THREADS'] = '1'"
    worker = start(preloading(text)(PYTHONUNBUFFERED=""), num_cpus=2)

    def look():
        print("at once", file=sys.modules["mine"].OUT)
        return Path("/proc/self/fd/1").read_text().split("\n")[-2], os.environ["OMP_NUM_THREADS"]

    assert worker.ask(look) == ("at once", "1")
    ray.kill(worker.actor)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({}, (1, 2)), ({"OMP_NUM_THREADS": "2"}, (2, 2)), ({"OPENBLAS_NUM_THREADS": "1"}, (1, 1))],
)
def test_preloaded_numpy_gets_each_workers_thread_count_and_a_new_seed(variables, expected):
    require(len(os.sched_getaffinity(0)) > 1, "one core cannot show a pool's size")

    def look():
        numpy = sys.modules["numpy"]
        assert (numpy.ones((300, 300)) @ numpy.ones((300, 300)))[0, 0] == 300
        (path,) = {each.path for each in psutil.Process().memory_maps() if "openblas" in each.path}
        return ctypes.CDLL(path).scipy_openblas_get_num_threads64_(), numpy.random.rand()

    preload = {"warm_start": {"preload": ["pandas", "numpy.random"]}}
    seen = []
    for cpus in (1, 2):
        worker = start({"env_vars": {"TRIAL": str(cpus), **variables}, **preload}, num_cpus=cpus)
        seen.append((worker.template, *worker.ask(look)))
        ray.kill(worker.actor)
    templates, threads, draws = zip(*seen, strict=True)
    assert templates[0] and templates[0] == templates[1]
    assert threads == expected
    assert draws[0] != draws[1]


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (
            "import threading, time\nthreading.Thread(target=time.sleep, args=[99]).start()",
            "after importing mine, it runs 1 other thread",
        ),
        ("file = open(__file__)", "mine.py open, which all forks would share"),
        ("import mmap\nshared = mmap.mmap(-1, 9)", "writable shared memory"),
        ("import subprocess\nchild = subprocess.Popen(['sleep', '99'])", "has a child process"),
        (
            "import os\nraise ImportError(os.environ['API_KEY'])",
            "importing mine failed: ImportError: ${API_KEY}",
        ),
        ("import tempfile\nfolder = tempfile.TemporaryDirectory()", "has a temporary folder"),
        ("import ray\nkept = ray.put(1)", "it calls Ray as it is imported"),
        ("import os\nGPU = os.getenv('HIP_VISIBLE_DEVICES')", "has read HIP_VISIBLE_DEVICES"),
        ("import os\nGPU = os.getenv('RBLN_DEVICES')", "has read RBLN_DEVICES"),
        ("import tempfile\nfolder = tempfile.mkdtemp()", "has a temporary folder"),
        ("import signal\nsignal.signal(signal.SIGTERM, print)", "it handles SIGTERM"),
        ("import signal\nsignal.alarm(999)", "it has set a timer"),
        ("import os\nos.chdir('/')", "it has changed the current folder"),
        ("import pyarrow\npyarrow.set_cpu_count(1)", "it sets a thread count"),
        (
            "import numpy, os\nos.environ['OMP_NUM_THREADS'] = '2'",
            "changed OMP_NUM_THREADS after a library had loaded its pool",
        ),
        ("import no_such_module", "must be installed, or in the env's working_dir"),
        ("import os\nos.abort()", "ended while it loaded"),
        (
            "import os\nos.register_at_fork(after_in_child=lambda: os._exit(1))",
            "its forks keep failing",
        ),
    ],
)
def test_an_unsafe_preload_causes_plain_starts_and_one_notice_to_the_driver(
    text, notice, preloading, driver_output, logs
):
    env = preloading(text)(API_KEY="k3y-n0t-for-logs")
    assert [start(env).template for _ in range(2)] == [None, None]
    output = driver_output(notice)
    assert output.count("the workers that preload mine start plainly") == 1
    until(lambda: not named("sleep"))
    assert "k3y-n0t" not in output + (logs / "runtime_env_agent.log").read_text()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("no", "warm_start must be true, false or a dict"),
        ({"preloads": []}, "did you mean 'preload'"),
        ({"preload": "pandas"}, "warm_start.preload must be a list of strings"),
        ({"preload": ["os", "scikit-learn"]}, r"preload\[1\] is not the name of a module"),
    ],
)
def test_a_bad_warm_start_field_is_a_setup_error(value, message):
    with pytest.raises(RuntimeEnvSetupError, match=message):
        start({"warm_start": value})


def test_attach_worker_gets_a_fork_that_has_not_connected_or_run_user_code(journal, folder):
    gate = folder / "gate"
    env = fresh(first={"wait": ["attach_worker", str(gate)]})
    before = len(journal.entries(hook="attach_worker"))
    actor = Actor.options(runtime_env=env).remote()
    result = actor.call.remote(lambda: (os.getpid(), gate.exists()))
    held = until(lambda: journal.entries(hook="attach_worker")[before:])[0]["detail"]
    assert name_of(held) == "rayenv-spare"
    assert not [each for each in psutil.Process(held).net_connections() if each.raddr]
    gate.touch()
    assert ray.get(result) == (held, True)


def test_workers_survive_their_templates_death_and_the_next_worker_gets_a_new_template():
    env = fresh()
    worker = start(env)
    os.kill(worker.template, signal.SIGKILL)
    until(lambda: not psutil.pid_exists(worker.template))
    later = start(env)
    assert later.template not in (None, worker.template)
    assert worker.ask(os.getpid) == worker.pid


def test_a_template_still_forks_workers_after_its_spare_fork_dies():
    env = fresh()
    worker = start(env)
    children = psutil.Process(worker.template).children
    (spare,) = until(lambda: [each for each in children() if name_of(each.pid) == "rayenv-spare"])
    spare.kill()
    until(lambda: not is_alive(spare.pid))
    assert start(env).template == worker.template


def test_a_fork_that_dies_before_it_registers_is_replaced_by_a_plain_worker(journal, preloading):
    env = preloading("import os\nos.setpgid = lambda *_: os._exit(1)")()
    worker = start({**env, "last": {}})
    assert worker.template is None
    worker_id = worker.ask(lambda: ray.get_runtime_context().get_worker_id())
    life = ["create_for_worker", "wrap_worker", "attach_worker"]
    hooks = [entry["hook"] for entry in journal.entries(worker=worker_id)]
    assert hooks == [*life, "delete_for_worker", *life, "update_for_worker"]


def test_a_setup_hook_runs_in_each_fork_before_rays_late_imports(folder):
    text = "import os, sys\ndef hook(): sys.seen = os.getpid(), 'pyarrow' in sys.modules"
    env = {"working_dir": make_zip(folder / "app.zip", {"hooks.py": text, "other": ""})}
    env["env_vars"] = {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "hooks.hook"}
    for worker in start_all([env, env]):
        assert worker.template and worker.ask(lambda: sys.seen) == (worker.pid, False)


def test_a_fork_keeps_the_users_ld_preload_without_the_interposer_in_the_variable():
    worker = start({"env_vars": {"LD_PRELOAD": "libresolv.so.2"}})

    def look():
        return os.environ["LD_PRELOAD"], "libresolv" in Path("/proc/self/maps").read_text()

    assert worker.template and worker.ask(look) == ("libresolv.so.2", True)


def test_the_file_in_bash_env_runs_for_each_worker_as_under_ray(folder):
    script = 'export GREETING="$WHO $# $$" PATH=/first:$PATH; cd /; umask 002; set -- other'
    write_files(folder, {"rc": script})
    env = {
        "working_dir": make_zip(folder / "a.zip", {"data": ""}),
        "pip": [str(make_wheel(folder, "tool"))],
    }
    for who in ("you", "me"):
        worker = start({**env, "env_vars": {"BASH_ENV": f"{folder}/rc", "WHO": who}})
        variables, files = worker.ask(lambda: (dict(os.environ), os.listdir()))
        assert (variables["GREETING"], files) == (f"{who} 0 {worker.pid}", ["data"])
        assert worker.ask(lambda: os.umask(0)) == 0o002
        assert variables["PATH"].startswith(f"{variables['VIRTUAL_ENV']}/bin:/first:")
