"""Which code a job runs when its archive is replaced, and how long its files and installs last."""

import json
import os
import tempfile
import urllib.request
from pathlib import Path

import pytest
import ray
from ray.job_submission import JobSubmissionClient

from support.cluster import head, run
from support.common import from_folder, make_wheel, make_zip, until, write_files
from support.projects import make_sdist

ADDRESS = "127.0.0.1:6379"
DASHBOARD = "http://127.0.0.1:8265"


@pytest.fixture(scope="module", autouse=True)
def node():
    place = {"prefix": "p", "dir": os.environ["RAY_TMPDIR"], "ignore_cleanup_errors": True}
    # gRPC's fork handlers now and then abort the server that Ray forks for a client.
    variables = {
        "RAY_RUNTIME_ENV_TEMPORARY_REFERENCE_EXPIRATION_S": "5",
        "GRPC_ENABLE_FORK_SUPPORT": "0",
    }
    with (
        tempfile.TemporaryDirectory(**place) as name,
        head(Path(name, "ray"), "--include-dashboard=true", env=variables) as start,
    ):
        assert start.returncode == 0, start.stderr
        yield


def evaluate(expression, runtime_env=None):
    """Evaluates the expression in a new worker, which then exits."""
    task = ray.remote(num_cpus=0, max_calls=1, runtime_env=runtime_env)(lambda: eval(expression))
    return ray.get(task.remote(), timeout=120)


def has_no_envs():
    status = json.loads(run("rayenv", "status", "--json").stdout)
    return all(env["state"] == "failed" for env in status["environments"])


def finish(submission):
    client = JobSubmissionClient(DASHBOARD)
    until(lambda: client.get_job_status(submission).is_terminal(), 120)
    info = client.get_job_info(submission)
    assert info.status == "SUCCEEDED", f"{info.message}\n{client.get_job_logs(submission)}"
    return info


def submit(entrypoint, runtime_env):
    return JobSubmissionClient(DASHBOARD).submit_job(entrypoint=entrypoint, runtime_env=runtime_env)


def test_a_file_written_in_working_dir_lasts_for_later_tasks_and_the_next_job(tmp_path):
    env = {"working_dir": make_zip(tmp_path / "a.zip", {"main.py": ""})}
    with ray.init(ADDRESS):
        evaluate("open('model', 'w').write('weights')", env)
        until(has_no_envs, 90)
        make_zip(tmp_path / "a.zip", {"main.py": "# A running job's env keeps its archive."})
        assert evaluate("open('model').read()", env) == "weights"
        next_stage = {**env, "env_vars": {"STAGE": "eval"}}
        assert evaluate("open('model').read()", next_stage) == "weights"
    upload = {"working_dir": str(write_files(tmp_path / "app", {"main.py": "# uploaded"}))}
    for eager, expression in (
        (True, "open('result', 'w').write('kept')"),
        (False, "len(open('result').read())"),
    ):
        with ray.init(ADDRESS, runtime_env={**upload, "config": {"eager_install": eager}}):
            assert evaluate(expression) == 4


def test_a_job_keeps_its_own_archive_and_a_new_env_rechecks_other_archives(tmp_path):
    def publish(text):
        return [make_zip(tmp_path / f"{name}.zip", {"file": text}) for name in ("own", "other")]

    own, other = publish("old")
    with ray.init(ADDRESS, runtime_env={"working_dir": own}):
        read = "open('file').read()"
        assert [evaluate(read), evaluate(read, {"working_dir": other})] == ["old", "old"]
        publish("new")
        assert evaluate(read, {"env_vars": {"TRIAL": "2"}}) == "old"
        assert evaluate(read, {"working_dir": other, "env_vars": {"TRIAL": "2"}}) == "new"
    with ray.init(ADDRESS, runtime_env={"working_dir": own}):
        assert evaluate(read) == "new"


def test_a_submitted_jobs_entrypoint_and_tasks_run_the_archive_as_it_was_at_submission(tmp_path):
    look = f"""import ray
task = ray.remote(num_cpus=0)(lambda: open("note").read())
print(open("version").read(), ray.get(task.remote()), file=open("{tmp_path}/seen", "a"))"""
    script = f"""cp version note; touch {tmp_path}/began-$(cat version)
until [ -e {tmp_path}/gate ]; do sleep 0.1; done
python look.py"""
    submissions = []
    for version in ("old", "new"):
        uri = make_zip(tmp_path / "a.zip", {"look.py": look, "job.sh": script, "version": version})
        submissions.append(submit("sh job.sh", {"working_dir": uri}))
        until((tmp_path / f"began-{version}").exists)
    (tmp_path / "gate").touch()
    for submission in submissions:
        finish(submission)
    assert sorted((tmp_path / "seen").read_text().splitlines()) == ["new new", "old old"]


def test_a_submitted_jobs_entrypoint_setup_hook_and_tasks_share_one_install(tmp_path):
    make_sdist(tmp_path / "wheels", "lib")
    files = {
        "hooks.py": "import lib, os\ndef start():\n    os.environ['HOOK'] = lib.VALUE\n",
        "main.py": """import os, ray, sys
open(sys.prefix + "/downloaded", "w")
ray.init(runtime_env={"env_vars": {"SET_BY_THE_DRIVER": "1"}})
see = lambda: (os.environ["HOOK"], os.path.exists(sys.prefix + "/downloaded"))
look = ray.remote(num_cpus=0)(see)
for name in ("TRIAL", "HTTPS_PROXY", "LD_LIBRARY_PATH", None):
    env = {"env_vars": {name: "added"}} if name else {}
    assert ray.get(look.options(runtime_env=env).remote()) == ("ok", True)
""",
    }
    env = {
        "working_dir": str(write_files(tmp_path / "app", files)),
        "pip": from_folder(tmp_path / "wheels", "lib"),
        "worker_process_setup_hook": "hooks.start",
    }
    recorded = finish(submit("python main.py", env)).runtime_env

    with ray.init(ADDRESS):
        until(lambda: not ray.experimental.internal_kv._internal_kv_exists(recorded["working_dir"]))
    finish(submit("test -e main.py", recorded))  # The node has the files of the expired upload.


def test_a_serve_redeploy_gets_the_archives_new_code(tmp_path):
    def ask():
        try:
            return urllib.request.urlopen("http://127.0.0.1:8000/", timeout=5).read().decode()
        except OSError as error:
            return str(error)

    try:
        for release in "12":
            code = f"""import os
from ray import serve
@serve.deployment(ray_actor_options={{"num_cpus": 0}})
def answer():
    return "code {release}, config " + os.environ["RELEASE"]
app = answer.bind()"""
            env = {"working_dir": make_zip(tmp_path / "a.zip", {"shop.py": code})}
            app = {
                "import_path": "shop:app",
                "runtime_env": {**env, "env_vars": {"RELEASE": release}},
            }
            (tmp_path / "serve.yaml").write_text(json.dumps({"applications": [app]}))
            assert run("serve", "deploy", tmp_path / "serve.yaml", "-a", DASHBOARD).returncode == 0
            until(lambda release=release: ask().endswith(f"config {release}"), 120)
            assert ask() == f"code {release}, config {release}"
    finally:
        run("serve", "shutdown", "-y", "-a", DASHBOARD)


def test_ray_client_works_with_pip_and_a_relative_pythonpath(tmp_path):
    env = {
        "working_dir": str(write_files(tmp_path / "app", {"src/inner.py": "VERSION = 'inner'"})),
        "pip": [str(make_wheel(tmp_path, "tool"))],
        "env_vars": {"PYTHONPATH": "src"},
    }
    code = f"""import ray
ray.init("ray://127.0.0.1:10001", runtime_env={env!r})
print(*ray.get(ray.remote(lambda: [__import__(n).VERSION for n in ("inner", "tool")]).remote()))"""
    result = run("python", "-c", code)
    assert "inner 1.0" in result.stdout, result.stderr
