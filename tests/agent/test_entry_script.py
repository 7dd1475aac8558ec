"""The entry script's own modules and messages are safe from a job's modules and patches."""

import importlib.util
import socket
import subprocess
import sys
from unittest import mock

from support.common import INSTALLED, write_files


def test_a_wrapper_and_a_symlink_do_not_put_rayenvs_modules_on_the_jobs_path(folder):
    files = {"ray_folder/script.py": "import messages", "job/messages.py": "print('the job')"}
    write_files(folder, files)
    (folder / "link").symlink_to(INSTALLED / "_worker")
    command = [sys.executable, "-m", "cProfile", "-o", "profile", folder / "link/entry.py"]
    command += ["no-socket", "job", folder / "ray_folder/script.py"]
    assert subprocess.check_output(command, cwd=folder / "job", text=True) == "the job\n"


def test_messages_keep_any_bytes_while_a_task_has_patched_json():
    spec = importlib.util.spec_from_file_location("messages", INSTALLED / "_worker/messages.py")
    spec.loader.exec_module(messages := importlib.util.module_from_spec(spec))
    message = {"type": "any", "cwd": "/caf\udce9/é", "env": ["A=\udcff", "B=1"], "pid": 7}
    near, far = socket.socketpair()
    with near, far, mock.patch("json.dumps"), mock.patch("json.loads"):
        messages.send(near, message, "utf-8")
        assert messages.receive(far, "utf-8") == message
