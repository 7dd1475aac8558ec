"""A bad request gets an error with its cause, leaks no reference, and leaves the agent serving."""

import os
import socket

import pytest

from support.agent import SetupFailed
from support.common import small_python

BAD_ENVS = [
    ({"py_modules": "file:///a.zip"}, "py_modules must be a list"),
    ({"py_modules": ["./src"]}, r"py_modules\[0\] must be a URI"),
    ({"py_modules": ["local:///no/module"]}, "/no/module does not exist"),
    ({"java_jars": [1]}, r"java_jars\[0\] must be a string"),
    ({"uv": {"packages": [], "uv_chek": True}}, "did you mean 'uv_check'"),
    ({"uv": "six"}, "uv must be a list or a dict"),
    ({"conda": ["python"]}, "conda must be a string or a dict"),
    ({"conda": {"dependencies": [{"pip": "six"}]}}, r"dependencies\[0\].pip must be a list"),
    ({"conda": "--help"}, "conda is not the name or the prefix of an env"),
    ({"py_executable": "/no/python -u"}, "cannot run '/no/python'"),
    ({"py_executable": "python 'unclosed"}, "py_executable is not valid shell text"),
    ({"_nsight": "all"}, '_nsight must be "default" or a dict'),
    ({"_nsight": {"t": ["cuda"]}}, "_nsight.t must be a string"),
    ({"_rocprof_sys": {"arg": {}}}, "did you mean 'args'"),
    (b'{"env_vars": {"A": "hunter2-secret', "not valid JSON: the fault is at byte 35"),
    (b'{"a": "\xff"}', "not valid JSON"),
    (b'{"a": 1e999}', "out of range"),
    (b"[]", "the runtime_env must be a dict, but is a list"),
    (b'{"a":' + b"[" * 100000, "nested more than 100 deep"),
    ({"env_vars": ["A"]}, "env_vars must be a dict, but is a list"),
    ({"env_vars": {"PORT": 80}}, "env_vars.PORT must be a string, but is a number"),
    ({"env_vars": {"A=B": ""}}, 'env_vars: cannot set the variable "A=B"'),
    ({"working_dir": 1}, "working_dir must be a string"),
    ({"working_dir": "./src"}, "working_dir must be a URI"),
    ({"working_dir": "ftp://me:hunter2-secret@host/a.zip"}, "its scheme is not known"),
    ({"working_dir": "file:///no/such.zip"}, "/no/such.zip.*No such file"),
    ({"working_dir": "local:///no/such"}, "/no/such does not exist"),
    ({"working_dir": "gcs://_ray_pkg_1.zip"}, "the call to GCS at 127.0.0.1:1 failed"),
    ({"pip": "six"}, "pip must be a list of requirements"),
    ({"pip": {"packages": [1]}}, r"pip.packages\[0\] must be a string"),
    ({"pip": {"packages": [], "pip_chek": True}}, "did you mean 'pip_check'"),
    ({"cgroup": 1}, "cgroup must be a dict"),
    ({"cgroup": {"cpus": 1}}, "did you mean 'cpu'"),
    ({"cgroup": {"cpu": True}}, "cgroup.cpu must be a number"),
    ({"cgroup": {"cpu": 0}}, "cgroup.cpu must be from 0.01"),
    ({"cgroup": {"memory": "lots"}}, "cgroup.memory: 'lots' is not a size"),
    ({"cgroup": {"memory": 512}}, "a plain number is bytes"),
    ({"cgroup": {"memory": "1Gi"}}, "(?s)cannot enforce memory 1GiB.*Read-only file system"),
    ({"cgroup": {"memory_max": "1Gi"}}, "did you mean 'memory'"),
    ({"cgroup": {"cpu_weight": 0}}, "cgroup.cpu_weight must be a whole number from 1 to 10000"),
    ({"cgroup": {"cpuset": "3-1"}}, "cgroup.cpuset: '3-1' is not a set of CPUs"),
    ({"cgroup": {"cpuset": [8000]}}, "cgroup.cpuset is 8000, but this node runs on the CPUs"),
    ({"cgroup": {"io_read": "1Mi"}}, "cgroup.io_read must be a dict of path to bytes a second"),
    ({"cgroup": {"io_write": {"/proc": "1Mi"}}}, "cgroup.io_write: /proc is not on a block device"),
    ({"cgroup": {"devices": ["/dev/none"]}}, "cgroup.devices: cannot find /dev/none"),
    ({"cgroup": {"devices": ["/dev/null:x"]}}, "the access 'x' is not made of r, w and m"),
    ({"cgroup": {"devices": ["/tmp"]}}, "/tmp is not a device"),
    ({"resource_control": True}, "resource_control must be a dict with the key 'enable'"),
    ({"resource_control": {"enabled": True}}, "did you mean 'enable'"),
    ({"resource_control": {"enable": "yes"}}, "resource_control.enable must be true or false"),
    (
        {"resource_control": {"enable": True, "cpu_strict_usage": True}},
        "cannot enforce resource_control on this node",
    ),
    ({"image": 1}, "image must be a string or a dict, but is a number"),
    ({"image": {"image": "a"}}, "unknown key 'image' in image"),
    ({"image": "--help"}, "image is not an image's name"),
    ({"image": "a", "image_uri": "b"}, "image and image_uri both name an image"),
    ({"container": {"image": "a", "run_options": "-t"}}, "container.run_options must be a list"),
    ({"container": {"image": "a", "run_options": ["--"]}}, "run_options cannot have --"),
    ({"a_later_field": "x"}, "no plugin on this node serves Ray's field 'a_later_field'"),
    ({"plugins": {"pip": []}}, "one of Ray's own fields"),
    ({"plugins": {"first": {}}, "first": {}}, "both at the top level and under 'plugins'"),
    ({"first": {"fail": "validate"}}, "first: told to fail in validate"),
    ({"first": {"interpreter": ["/no/python"]}}, "interpreter: cannot run '/no/python'"),
    ({"env_vars": {"X": "1"}, "last": {"env": {"X": "2"}}}, "plugins env_vars and last both set"),
]


@pytest.mark.parametrize(("env", "message"), BAD_ENVS, ids=[case[1] for case in BAD_ENVS])
def test_a_bad_env_fails_with_its_cause_and_the_agent_keeps_serving(agent, env, message):
    with pytest.raises(SetupFailed, match=message) as failure:
        agent.create(env)
    assert agent.envs_in_use() == []
    assert "hunter2" not in str(failure.value) + agent.all_logs()
    assert agent.create({"env_vars": {"A": "1"}})


def test_bad_request_fields_fail_with_their_cause(agent, folder):
    with pytest.raises(SetupFailed, match="malformed request"):
        agent.create({}, body=b"\x0a\xff\xff")
    with pytest.raises(SetupFailed, match="job_id must be"):
        agent.create({}, job="../../x")
    with pytest.raises(SetupFailed, match="setup_timeout_seconds must be"):
        agent.create({}, setup_timeout_seconds=-5)
    with pytest.raises(SetupFailed, match="config.log_files"):
        agent.create({}, log_files=["/proc/no/log"])
    os.mkfifo(folder / "pipe")
    with pytest.raises(SetupFailed, match="config.log_files.*is a pipe"):
        agent.create({}, log_files=[str(folder / "pipe")])
    assert agent.envs_in_use() == []


def test_bad_http_requests_get_errors_and_a_stalled_request_blocks_nothing(agent):
    def raw(data):
        with socket.create_connection(("127.0.0.1", agent.port)) as connection:
            connection.sendall(data)
            return connection.makefile("rb").read()

    with socket.create_connection(("127.0.0.1", agent.port)) as stalled:
        stalled.sendall(b"POST /get_or")
        assert agent.http("/nowhere")[0] == 404
        assert agent.http("/get_runtime_envs_info", method="GET")[0] == 405
        assert raw(b"\x16\x03nonsense\r\n\r\n").startswith(b"HTTP/1.1 400")
        assert b"16MiB" in raw(b"POST / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\nx")
        assert agent.info().total == 0


def test_a_field_whose_plugin_is_off_is_an_error(start_agent):
    agent = start_agent({"RAY_RUNTIME_ENV_PLUGIN_PIP": "off"})
    with pytest.raises(SetupFailed, match="needs the plugin pip, which is switched off"):
        agent.create({"pip": ["six"]})


def test_unknown_fields_can_be_made_an_error(start_agent):
    agent = start_agent(config={"unknown_fields": "error"})
    assert agent.create({"config": {}, "_ray_commit": "1", "conda": None})
    with pytest.raises(SetupFailed, match="(?s)field 'cgroups'.*did you mean 'cgroup'"):
        agent.create({"cgroups": {}})


def test_unenforceable_soft_resource_control_is_a_warning_and_the_worker_runs(agent):
    agent.create_worker("w", {"resource_control": {"enable": True}})
    agent.call("UpdateForWorker", worker_id="w", grant={"CPU": 1})
    assert "workers run without resource_control on this node" in agent.all_logs()
    agent.create({"resource_control": {"cpu_strict_usage": True}})
    assert "resource_control has no effect until its key 'enable' is true" in agent.all_logs()


def test_missing_podman_fails_only_envs_that_name_an_image(start_agent):
    agent = start_agent(config={"plugins": {"container": {"options": {"podman": ["/no/podman"]}}}})
    with pytest.raises(SetupFailed, match="(?s)cannot run '/no/podman'.*install podman"):
        agent.create({"image_uri": "a"})
    assert agent.create_worker("w", {"image_uri": "", "container": {}}).argv == [
        str(small_python())
    ]


def test_the_http_port_requires_rays_token_when_token_auth_is_on(start_agent):
    agent = start_agent({"RAY_AUTH_TOKEN": "right"}, flags=["--token-auth"])
    tries = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer right"}]
    assert [agent.http("/get_runtime_envs_info", headers=h)[0] for h in tries] == [401, 403, 200]
    for header in (
        {"X-Ray-Authorization": "Bearer right"},
        {"Cookie": "other=1; ray-authentication-token=right"},
    ):
        assert agent.http("/get_runtime_envs_info", headers=header)[0] == 200
