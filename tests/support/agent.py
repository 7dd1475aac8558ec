"""Drives the real agent as the raylet and a gRPC client would."""

import contextlib
import glob
import http.client
import json
import os
import platform
import signal
import subprocess
import uuid
from importlib.metadata import version
from pathlib import Path

import grpc
import psutil
from google.protobuf import descriptor_pb2, message_factory

from support.common import BUILT, INSTALLED, TIMEOUT_S, is_alive, small_python, until

FILES = descriptor_pb2.FileDescriptorSet.FromString((BUILT / "descriptors.pb").read_bytes())
MESSAGES = message_factory.GetMessages(FILES.file)
JOB = "01000000"
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1)]


class SetupFailed(Exception):
    pass


def as_text(env):
    return env if isinstance(env, bytes) else json.dumps(env).encode()


def output_of(launch):
    options = {"env": dict(launch.env), "cwd": launch.cwd or None, "text": True}
    return subprocess.check_output(launch.argv, **options).strip()


class Client:
    """The raylet's side of an agent's port."""

    def __init__(self, port):
        self.port = port
        self.headers = {}

    def http(self, path, body=b"", method="POST", headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S * 3)
        try:
            connection.request(method, path, body, headers or self.headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def route(self, path, name, body=None, **fields):
        if body is None:
            body = MESSAGES[f"ray.rpc.{name}Request"](**fields).SerializeToString()
        status, answer = self.http(path, body)
        assert status == 200
        reply = MESSAGES[f"ray.rpc.{name}Reply"].FromString(answer)
        if getattr(reply, "status", 0):
            raise SetupFailed(reply.error_message)
        return reply

    def create(self, env, job=JOB, source="", body=None, **config):
        """Requests the env as the raylet does, and returns the serialized context."""
        return self.route(
            "/get_or_create_runtime_env",
            "GetOrCreateRuntimeEnv",
            body,
            serialized_runtime_env=as_text(env),
            job_id=job.encode(),
            source_process=source,
            runtime_env_config=config,
        ).serialized_runtime_env_context

    def delete(self, env):
        name = "DeleteRuntimeEnvIfPossible"
        self.route("/delete_runtime_env_if_possible", name, serialized_runtime_env=as_text(env))

    def info(self, **fields):
        return self.route("/get_runtime_envs_info", "GetRuntimeEnvsInfo", **fields)


class Agent(Client):
    def __init__(self, folder, env, config=None, flags=(), prefix=(), root=INSTALLED, python=None):
        self.folder = folder
        self.node_id = uuid.uuid4().hex
        self.logs = folder / "logs"
        self.sockets = folder / "sockets"
        self.cache = Path(env.get("RAYENV_CACHE_DIR", folder.parent / "cache"))
        self.launcher = [root / "bin/rayenv-launch", self.sockets / "launch", "entry.py"]
        folder.mkdir(exist_ok=True)
        # A setup gets one attempt, so that a test of a failure sees each hook once.
        own = {"RAYENV_CACHE_DIR": str(self.cache), "RUNTIME_ENV_RETRY_TIMES": "1"}
        own["RAY_gcs_rpc_server_reconnect_timeout_s"] = "0"
        env = {**os.environ, **own, **env}
        if config is not None:
            (folder / "node.yaml").write_text(json.dumps(config))
            env["RAYENV_CONFIG"] = str(folder / "node.yaml")
        command = [
            *prefix,
            root / "bin/rayenv-agent",
            f"--socket-dir={self.sockets}",
            f"--python={python or small_python()}",
            f"--python-version={platform.python_version()}",
            f"--ray-version={version('ray')}",
            "--ray-fields=a_later_field,config,container,env_vars,image_uri,pip,working_dir",
            f"--node-id={self.node_id}",
            "--node-ip-address=127.0.0.1",
            "--gcs-address=127.0.0.1:1",
            f"--session-dir={folder}",
            f"--runtime-env-dir={folder}/resources",
            f"--log-dir={self.logs}",
            f"--temp-dir={folder}",
            "--a-flag-of-a-later-ray=1",
            *flags,
        ]
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE)
        port_file = folder / f"runtime_env_agent_port_{self.node_id}"
        until(lambda: port_file.exists() or self.process.poll() is not None)
        super().__init__(int(port_file.read_text()))
        self.channel = grpc.insecure_channel(f"unix:{self.sockets}/grpc")
        own_user = os.geteuid()
        os.seteuid(self.sockets.stat().st_uid)  # The agent refuses other users, even root.
        try:
            self.host_pid = self.call("GetNode").pid
        finally:
            os.seteuid(own_user)

    def stop(self):
        """Kills the supervisor as the raylet does, and waits for the host to exit."""
        self.channel.close()
        hosts = [self.host_pid]
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:  # The host may have been replaced.
                self.process.send_signal(signal.SIGSTOP)
                hosts += [child.pid for child in psutil.Process(self.process.pid).children()]
        self.process.kill()
        self.process.wait()
        until(lambda: not any(map(is_alive, hosts)))
        self.process.stdin.close()

    def kill_host(self):
        os.kill(self.host_pid, signal.SIGKILL)
        self.await_next_host()

    def await_next_host(self):
        def new_pid():
            self.channel.close()  # A new channel connects at once, with no backoff.
            self.channel = grpc.insecure_channel(f"unix:{self.sockets}/grpc", OWN_CONNECTION)
            with contextlib.suppress(grpc.RpcError):
                return (pid := self.call("GetNode").pid) != self.host_pid and pid

        self.host_pid = until(new_pid)

    def kill_whole(self):
        """Kills the supervisor and the host at once, as when a machine's memory runs out."""
        self.process.send_signal(signal.SIGSTOP)
        os.kill(self.host_pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        until(lambda: not is_alive(self.host_pid))

    def call(self, method, timeout=TIMEOUT_S * 3, **fields):
        reply = MESSAGES.get(f"rayenv.v1.{method}Reply", MESSAGES["rayenv.v1.Node"])
        request = MESSAGES[f"rayenv.v1.{method}Request"](**fields).SerializeToString()
        send = self.channel.unary_unary(f"/rayenv.v1.Agent/{method}")
        return reply.FromString(send(request, timeout=timeout))

    def create_worker(self, worker_id, spec, **fields):
        text = json.dumps(spec)
        return self.call(
            "CreateForWorker", worker_id=worker_id, serialized_runtime_env=text, **fields
        )

    def envs_in_use(self):
        return [env for env in self.call("ListEnvironments").environments if env.state != "failed"]

    def workers(self):
        return {worker.id: worker for worker in self.call("ListWorkers").workers}

    def launch(self, worker_id, context, script, prefix=()):
        """Starts a shell script through rayenv-launch, as the raylet starts a C++ worker."""
        command = ["python", "setup_worker.py", "/bin/sh", "-c", script]
        command += [f"--ray_worker_id={worker_id}", "--language=CPP"]
        if context:
            command.append(f"--serialized-runtime-env-context={context}")
        return subprocess.Popen(
            [*prefix, *self.launcher, *command],
            env={**os.environ, "RAY_JOB_ID": JOB},
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def shell(self, env, script):
        """Returns what a shell script prints when the launcher starts it in the env."""
        with self.launch(uuid.uuid4().hex, self.create(env), script) as process:
            output, errors = process.communicate()
        assert process.returncode == 0, errors
        return output.strip()

    def python(self, env, code):
        """Returns what the code prints when it runs as a Python worker of the env would."""
        return output_of(self.create_worker(uuid.uuid4().hex, env, args=["-c", code]))

    @contextlib.contextmanager
    def running_job(self, env, code):
        """Like python(), but in a new job. Yields the output, and then deletes the worker."""
        worker = uuid.uuid4().hex
        try:
            yield output_of(self.create_worker(worker, env, args=["-c", code], job_id=worker[:8]))
        finally:
            self.call("DeleteForWorker", worker_id=worker)

    def job(self, env, code):
        others = {each.id for each in self.envs_in_use()}
        with self.running_job(env, code) as output:
            pass
        until(lambda: {each.id for each in self.envs_in_use()} <= others)
        return output

    def stored(self, owner="*"):
        """Returns the folders of store entries, finished or not, except small metadata entries."""
        # Unlike Path.glob, glob.glob tolerates a folder that is removed during the search.
        names = glob.glob(f"store/v1/{owner}/*/{'[0-9a-f]' * 8}", root_dir=self.cache)
        copies = [self.cache / name for name in names]
        notes = ([], ["install.json"], ["python.json"], ["versions"], ["key"], ["stamp"])
        kept = []
        for copy in copies:
            with contextlib.suppress(FileNotFoundError):
                is_note = os.listdir(copy) in notes and (copy.parent / "record").exists()
                kept += [] if is_note else [copy]
        return kept

    def all_logs(self):
        return "".join(file.read_text() for file in self.logs.iterdir())
