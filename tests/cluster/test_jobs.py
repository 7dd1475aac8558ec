"""Jobs on one real Ray node that runs rayenv."""

import importlib
import os
import signal
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest
import ray
from ray.exceptions import ActorDiedError, RuntimeEnvSetupError, WorkerCrashedError

import rayenv
from support.cluster import SMALL, logs_of, report, run
from support.common import TIMEOUT_S, from_folder, make_wheel, make_zip, until
from support.probe import Journal

# Shorter than the 60 s after which the raylet would start a lost worker again.
NO_HANG_S = 45


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    return Journal(tmp_path_factory.mktemp("probe") / "journal")


@pytest.fixture(scope="module", autouse=True)
def logs(journal, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "only").mkdir()
    (project / "only/uploaded.py").write_text("TEXT = 'from GCS'\n")
    (project / "only/large.bin").write_bytes(os.urandom(6 * 2**20))  # Over gRPC's default limit.
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**journal.variables(), "NODE_LIBS": "node/libs"}.items():
            patch.setenv(name, value)
        rayenv.enable()
        env = {"working_dir": str(project)}
        yield logs_of(ray.init(address="local", runtime_env=env, resources={"retire": 1}, **SMALL))
        ray.shutdown()


@ray.remote(num_cpus=0)
class Actor:
    def call(self, function):
        return function()


def in_actor(env, function, timeout=TIMEOUT_S):
    actor = Actor.options(runtime_env=env).remote()
    return ray.get(actor.call.remote(function), timeout=timeout)


def test_an_actor_gets_pip_working_dir_and_env_vars(folder):
    make_wheel(folder, "tool", requires=["msgpack"])

    def look():
        return (
            importlib.import_module("only.uploaded").TEXT,
            os.path.getsize("only/large.bin"),
            importlib.import_module("tool").VERSION,
            subprocess.check_output(["tool"], text=True),
            os.environ["A"],
        )

    env = {"pip": from_folder(folder, "tool"), "env_vars": {"A": "${NODE_LIBS}:it's $NOPE `é`"}}
    assert in_actor(env, look) == (
        "from GCS",
        6 * 2**20,
        "1.0",
        "1.0\n",
        "node/libs:it's $NOPE `é`",
    )


def test_working_dir_may_be_a_file_uri(folder):
    uri = make_zip(folder / "app.zip", {"app/zipped.py": "TEXT = 'from a file'"})
    text = in_actor({"working_dir": uri}, lambda: importlib.import_module("zipped").TEXT)
    assert text == "from a file"


def test_env_vars_too_large_for_one_argument_reach_the_worker_and_stay_out_of_logs(logs):
    sent = {f"SERVICE_{i:04}": f"tcp://{uuid.uuid4()}.invalid:8080" for i in range(3000)}
    assert in_actor({"env_vars": sent}, lambda: {name: os.environ[name] for name in sent}) == sent
    secret = sent["SERVICE_0000"].encode()
    assert [f.name for f in logs.rglob("*") if f.is_file() and secret in f.read_bytes()] == []


def test_worker_hooks_run_before_user_code_and_after_the_workers_death(journal):
    path = journal.path

    @ray.remote(num_cpus=0.5, memory=50 * 2**20, runtime_env={"first": {}, "last": {}})
    class Watched:
        def __init__(self):
            self.before_init = path.read_text()

        def identify(self):
            return ray.get_runtime_context().get_worker_id(), os.getpid(), self.before_init

    actor = Watched.remote()
    worker_id, pid, before_init = ray.get(actor.identify.remote(), timeout=TIMEOUT_S)
    assert before_init.count(worker_id) == len(journal.calls(worker=worker_id)) == 8
    update = journal.wait_for(worker=worker_id, hook="update_for_worker")
    assert update["detail"] == {"CPU": 0.5, "memory": 50 * 2**20}
    assert update["job"] == ray.get_runtime_context().get_job_id()
    (listed,) = [worker for worker in report("status")["workers"] if worker["id"] == worker_id]
    assert (listed["pid"], listed["plugins"]) == (pid, ["first", "last"])
    assert "first.fact: made for" in run("rayenv", "status").stdout

    os.kill(pid, signal.SIGKILL)
    journal.wait_for(worker=worker_id, plugin="first", hook="delete_for_worker")
    assert journal.calls(worker=worker_id)[8:] == [
        "last.delete_for_worker",
        "first.delete_for_worker",
    ]
    until(lambda: listed["env_id"] not in [env["id"] for env in report("status")["environments"]])


def test_a_reused_worker_reports_each_changed_grant(journal):
    task = ray.remote(lambda: ray.get_runtime_context().get_worker_id())
    grants = {}
    for cpus in (0.5, 0.5, 2, 0.5, 2):
        worker_id = ray.get(task.options(num_cpus=cpus, runtime_env={"second": 1}).remote())
        if grants.setdefault(worker_id, [])[-1:] != [{"CPU": cpus}]:
            grants[worker_id].append({"CPU": cpus})
    assert max(map(len, grants.values())) > 1, "no worker was reused"
    for worker_id, expected in grants.items():
        updates = journal.entries(worker=worker_id, hook="update_for_worker")
        assert [update["detail"] for update in updates] == expected


def test_a_plugin_can_retire_a_worker_between_tasks_without_costing_a_retry(journal):
    env = {"first": {"follow": 1}}
    task = ray.remote(lambda: ray.get_runtime_context().get_worker_id())

    def worker_of(**options):
        return ray.get(task.options(runtime_env=env, max_retries=0, **options).remote())

    kept = worker_of()
    updates = journal.entries(worker=kept, hook="update_for_worker")
    assert [update["detail"] for update in updates] == [{"CPU": 1}, {"CPU": 1, "idle": True}]
    retired = [worker_of(resources={"retire": 1}) for _ in range(3)]
    assert len(set(retired)) == 3
    journal.wait_for(worker=retired[-1], hook="delete_for_worker")

    twice = ray.remote(max_calls=2, runtime_env=env)(lambda: os.getpid())
    pids = [ray.get(twice.remote()) for _ in range(5)]
    assert max(map(pids.count, pids)) == 2


def test_a_worker_reports_its_object_store_writes_to_a_plugin_that_asks(journal):
    def work():
        ray.put(bytes(2 * 2**20))
        for _ in range(4):
            ray.put(bytearray(300_000))
        return ray.get_runtime_context().get_worker_id(), bytearray(5 * 2**20)

    worker_id, _ = in_actor({"first": {"follow": 2}}, work)

    def in_mebibytes():
        updates = journal.entries(worker=worker_id, hook="update_for_worker")
        return [[u["detail"].get(key, 0) // 2**20 for key in ("pending", "total")] for u in updates]

    until(lambda: len(in_mebibytes()) == 6)
    assert in_mebibytes() == [[0, 0], [2, 0], [0, 2], [0, 3], [5, 3], [0, 8]]


def test_an_unknown_field_gets_a_notice_with_the_nearest_name(driver_output):
    assert in_actor({"cgroups": {"cpu": 1}}, lambda: "ran") == "ran"
    driver_output("did you mean 'cgroup'?")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"pip": ["--no-index", "no-such-package"]}, "No matching distribution.*no-such-package"),
        ({"working_dir": "gcs://_ray_pkg_0123456789abcdef.zip"}, "GCS has no such package"),
        ({"cgroup": {"memory": []}}, "cgroup.memory must be a size"),
        ({"cgroup": {"cpu": 1}}, "cannot enforce cpu 1"),
        ({"py_executable": "/no/python"}, "cannot run '/no/python'"),
        (
            {"first": {"wait": ["create", "/never"]}, "config": {"setup_timeout_seconds": 1}},
            "(?s)timed out.*setup_timeout_seconds",
        ),
    ],
)
def test_a_failure_while_answering_the_raylet_is_a_setup_error(env, message):
    with pytest.raises(RuntimeEnvSetupError, match=message):
        in_actor(env, lambda: None, NO_HANG_S)
    assert in_actor({"env_vars": {"STILL": "up"}}, lambda: os.environ["STILL"]) == "up"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"first": {"fail": "create_for_worker"}}, "first: told to fail in create_for_worker"),
        ({"first": {"fail": "attach_worker"}}, "first: told to fail in attach_worker"),
        ({"first": {"fail": "update_for_worker"}}, "first: told to fail in update_for_worker"),
        ({"first": {"wrap": ["false"]}}, "ended before it registered"),
        ({"first": {"wrap": ["/no/wrapper"]}}, "cannot run /no/wrapper"),
        ({"env_vars": {"PYTHONHOME": "/nowhere"}}, "ended before it registered"),
    ],
)
def test_a_failed_worker_start_fails_the_actor_with_the_cause(env, message, folder, driver_output):
    with pytest.raises(ActorDiedError, match=message):
        in_actor(env, lambda: (folder / "ran").touch(), NO_HANG_S)
    driver_output(message)
    assert not (folder / "ran").exists()


def test_a_project_that_breaks_rays_import_fails_with_the_traceback(folder):
    uri = make_zip(folder / "app.zip", {"msgpack.py": "raise ImportError('not the real one')"})
    with pytest.raises(ActorDiedError, match="not the real one"):
        in_actor({"working_dir": uri}, lambda: None, NO_HANG_S)


def test_a_failed_worker_start_fails_the_task_and_tells_the_driver(folder, driver_output):
    task = ray.remote(lambda: (folder / "ran").touch())
    env = {"last": {"fail": "create_for_worker"}}
    with pytest.raises(WorkerCrashedError):
        ray.get(task.options(runtime_env=env, max_retries=0).remote(), timeout=NO_HANG_S)
    driver_output("could not start: last: told to fail in create_for_worker")
    assert not (folder / "ran").exists()
    until(lambda: not [w for w in report("status")["workers"] if "last" in w["plugins"]])


@pytest.mark.parametrize("hook", ["create_for_worker", "update_for_worker"])
def test_failing_worker_hooks_end_unlimited_retries_with_a_setup_error(hook):
    task = ray.remote(lambda: None).options(runtime_env={"second": {"fail": hook}}, max_retries=-1)
    with pytest.raises(RuntimeEnvSetupError, match=f"second: told to fail in {hook}"):
        ray.get(task.remote(), timeout=NO_HANG_S)


def test_the_raylets_child_is_rayenv_and_no_python_agent_runs(logs):
    (raylet,) = [child for child in psutil.Process().children() if child.name() == "raylet"]
    assert [child.name() for child in raylet.children()].count("rayenv-agent") == 1
    commands = [" ".join(child.cmdline()) for child in raylet.children()]
    assert not [c for c in commands if "RuntimeEnvAgent" in c or "agent/main.py" in c]
    assert Path(report("status")["grpc_socket"]).is_socket()
    assert "agent failed" not in (logs / "raylet.err").read_text()
