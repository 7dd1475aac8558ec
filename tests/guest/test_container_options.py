"""Images and run_options that work under Ray's own agent, with real podman and no Ray."""

import platform
from collections.abc import Callable

import grpc
import pytest

from support.agent import JOB, Agent
from support.common import is_alive, until
from support.guest import in_guest, only_v2, scope
from support.images import IMAGE, LOOK, STAY, PythonWorker, containers, import_image, podman

pytestmark = [in_guest, pytest.mark.usefixtures("image_id")]

StartAgent = Callable[..., Agent]


def test_a_container_may_have_its_own_name_and_ask_to_detach(agent: Agent) -> None:
    options = ["--name", "mine", "-d", "--restart=on-failure", f"--cidfile={agent.folder}/id"]
    worker = PythonWorker(agent, {"container": {"image": IMAGE, "run_options": options}}, STAY)
    pid = worker.read()["pid"]
    assert containers() == ["mine"] and worker.process.poll() is None

    # podman refuses the name to a second worker. Deleting that worker must not remove the first
    # worker's container.
    second = PythonWorker(agent, {"container": {"image": IMAGE, "run_options": options[:2]}}, STAY)
    assert second.process.wait() != 0
    until(lambda: second.id not in agent.workers())
    assert is_alive(pid)

    worker.process.kill()
    until(lambda: not agent.workers())
    assert not is_alive(pid) and containers() == []


def test_an_image_may_have_another_patch_release_of_python(start_agent: StartAgent) -> None:
    major, minor, patch = platform.python_version_tuple()
    agent = start_agent(flags=[f"--python-version={major}.{minor}.{int(patch) + 1}"])
    assert PythonWorker(agent, {"image_uri": IMAGE}, LOOK).read()["image"] == IMAGE
    until(lambda: not agent.workers())


def test_after_an_image_is_replaced_image_uri_runs_the_new_image_and_the_image_field_fails(
    agent: Agent,
) -> None:
    name = "localhost/rebuilt"
    import_image(name)
    for field in ("image_uri", "image"):  # These workers never run, and keep their envs set up.
        agent.create_worker(field, {field: name}, job_id=JOB)
    podman("rmi", name)
    podman("tag", IMAGE, name)
    assert PythonWorker(agent, {"image_uri": name}, LOOK).read()["image"] == IMAGE
    with pytest.raises(grpc.RpcError, match="has been removed from the node"):
        agent.create_worker("w", {"image": name}, job_id=JOB)
    until(lambda: len(agent.workers()) == 2)


@only_v2
@pytest.mark.parametrize("option", ["--memory=64m", "-m64m"])
def test_a_memory_option_that_would_stop_the_nodes_unit_is_refused(
    start_agent: StartAgent, option: str
) -> None:
    env = {"image": {"name": IMAGE, "run_options": [option]}, "cgroup": {"cpu": 2}}
    with pytest.raises(grpc.RpcError, match="(?s)run_options cannot have -.*OOMPolicy=stop"):
        start_agent(prefix=scope("MemoryMax=1G")).create_worker("w", env)
    agent = start_agent(prefix=scope("MemoryMax=1G", "OOMPolicy=continue"))
    assert option[-3:] in " ".join(agent.create_worker("w", env).argv)
