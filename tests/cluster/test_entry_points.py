"""Ray Client, jobs, Serve and the state API, on a cluster in which only some nodes run rayenv."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from support.cluster import head, run
from support.common import SAMPLE_PLUGINS, from_folder, make_wheel, make_zip
from support.servers import free_port, is_listening

ADDRESS = "127.0.0.1:6379"
DASHBOARD = "--address=http://127.0.0.1:8265"
PLUGINS = {
    "PYTHONPATH": str(SAMPLE_PLUGINS),
    "RAY_RUNTIME_ENV_PLUGINS": '[{"class": "samples.Late"}]',
}
LOOK = """
import os, ray
def look():
    import tool
    return " ".join([open("file").read(), tool.VERSION, os.environ["A"], os.environ["B"]])
"""
# Adds a node as `ray start --address` does. The command itself needs a non-loopback address.
JOIN = f"""
from ray._private import node, parameter
settings = parameter.RayParams(
    gcs_address={ADDRESS!r}, node_ip_address="127.0.0.1", num_cpus=0, resources={{"stock": 9}},
    object_store_memory=100 * 2**20, dashboard_agent_listen_port=0)
node.Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=False)
"""
SEEN = "uploaded 1.0 it's $NOPE prefixed"


@pytest.fixture(scope="module")
def cluster():
    """The head runs rayenv on a fixed port. The node with the resource "stock" runs Ray's agent."""
    # Workers may still write logs just after their raylet is killed.
    place = {"prefix": "c", "dir": os.environ["RAY_TMPDIR"], "ignore_cleanup_errors": True}
    with tempfile.TemporaryDirectory(**place) as name:
        folder, port = Path(name), free_port()
        flags = ["--include-dashboard=true", f"--runtime-env-agent-port={port}"]
        # gRPC's fork handlers now and then abort the server that Ray forks for a client.
        variables = {**PLUGINS, "GRPC_ENABLE_FORK_SUPPORT": "0"}
        with head(folder / "ray", *flags, '--resources={"ours": 9}', env=variables) as start:
            assert start.returncode == 0, start.stderr
            assert is_listening(port)
            joined = run("python", "-c", JOIN, env=PLUGINS)
            assert joined.returncode == 0, joined.stderr
            yield folder


@pytest.fixture(scope="module")
def env(cluster):
    (cluster / "project").mkdir()
    (cluster / "project/file").write_text("uploaded")
    return {
        "working_dir": str(cluster / "project"),
        "py_modules": [str(make_wheel(cluster, "tool"))],
        "env_vars": {"A": "it's $NOPE"},
        "late": "context.command_prefix += ['export B=prefixed', '&&']",
    }


def drive(code):
    result = run("python", "-c", LOOK + code)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_job_spans_rayenv_and_stock_nodes_and_the_state_api_lists_its_env_on_both(env):
    code = f"""
ray.init({ADDRESS!r}, runtime_env={env!r})
for kind in ("ours", "stock"):
    task = ray.remote(num_cpus=0, resources={{kind: 1}})(lambda: (look(), os.getcwd()))
    seen, folder = ray.get(task.remote())
    assert seen == {SEEN!r} and "/runtime_resources/working_dir_files/_ray_pkg_" in folder, folder
import subprocess
with open(os.environ["RAY_TMPDIR"] + "/listed", "w") as listed:
    subprocess.run(["ray", "list", "runtime-envs", "--detail", "--format=json", {DASHBOARD!r}],
                   stdout=listed, check=True)
"""
    drive(code)
    listed = json.loads(Path(os.environ["RAY_TMPDIR"], "listed").read_text())
    ready = [each for each in listed if "late" in each["runtime_env"] and each["success"]]
    assert len({each["node_id"] for each in ready}) == 2
    assert all(each["ref_cnt"] > 0 and each["creation_time_ms"] for each in ready)


def test_a_ray_client_task_gets_its_env(env, cluster):
    make_wheel(cluster / "index", "tool")
    env = {**env, "py_modules": [], "pip": from_folder(cluster / "index", "tool")}
    code = f"""
ray.init("ray://127.0.0.1:10001", runtime_env={env!r})
print(ray.get(ray.remote(resources={{"ours": 1}})(look).remote()))"""
    assert SEEN in drive(code)


def test_a_submitted_job_gets_its_env_and_a_bad_env_fails_the_job_with_the_cause(env, cluster):
    submit = ["ray", "job", "submit", DASHBOARD, '--entrypoint-resources={"ours": 1}']
    # The script and its output are in files, since Ray may quote a command loosely, and may stop
    # following a short job's log early.
    script = "cat file; echo \" $A $B\"; python -c 'import tool; tool.main()'"
    (cluster / "job.sh").write_text(f"({script}) >{cluster}/job-output")
    job = run(*submit, f"--runtime-env-json={json.dumps(env)}", "--", "sh", cluster / "job.sh")
    assert job.returncode == 0, job.stdout + job.stderr
    assert (cluster / "job-output").read_text() == "uploaded it's $NOPE prefixed\n1.0\n"
    failed = run(*submit, '--runtime-env-json={"py_executable": "/no/python"}', "--", "true")
    assert (failed.returncode, "cannot run '/no/python'" in failed.stdout) == (1, True)


def test_a_serve_replica_gets_its_env(env, cluster):
    env = {**env, "working_dir": make_zip(cluster / "served.zip", {"file": "uploaded"})}
    env["py_modules"] = [Path(env["py_modules"][0]).as_uri()]
    code = f"""
import urllib.request
from ray import serve
ray.init({ADDRESS!r})
serve.start(proxy_location="HeadOnly")
@serve.deployment(ray_actor_options={{"runtime_env": {env!r}, "resources": {{"ours": 1}}}})
class Look:
    def __call__(self, request):
        return look()
serve.run(Look.bind())
print(urllib.request.urlopen("http://127.0.0.1:8000").read().decode())
serve.shutdown()"""
    assert SEEN in drive(code)


@pytest.mark.parametrize("eager", [True, False])
def test_eager_install_decides_when_the_setup_runs_and_log_files_get_its_log(cluster, eager):
    config = {"eager_install": eager, "log_files": [f"mine-{eager}.log"]}
    env = {"late": f"logger.info('set up {eager}')", "config": config}
    code = f"""
import pathlib, time
ray.init({ADDRESS!r}, runtime_env={env!r})
log = pathlib.Path("{cluster}/ray/session_latest/logs/mine-{eager}.log")
is_set_up = lambda: log.exists() and "late: set up {eager}" in log.read_text()
for _ in range({600 if eager else 20}):
    if not is_set_up():
        time.sleep(0.1)
assert is_set_up() == {eager}
ray.get(ray.remote(resources={{"ours": 1}})(lambda: 1).remote())
assert is_set_up()"""
    drive(code)
