"""Daemonsets on a cluster of several nodes."""

import os
import signal
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import ray
from ray.exceptions import (
    ActorDiedError,
    ActorUnavailableError,
    ActorUnschedulableError,
    RuntimeEnvSetupError,
)
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rayenv import DaemonSet
from support.cluster import head, join, run
from support.common import TIMEOUT_S, is_alive, make_zip, until
from support.daemons import daemon_class, live_parts

ADDRESS = "127.0.0.1:6379"
Daemon = daemon_class()


@pytest.fixture(scope="module")
def root():
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(dir=os.environ["RAY_TMPDIR"]) as name,
    ):
        patch.setenv("RAYENV", "1")
        with head(name, "--num-cpus=0") as started, ray.init(ADDRESS, namespace="tests"):
            assert started.returncode == 0, started.stderr
            yield name


@pytest.fixture(scope="module")
def nodes(root):
    """The ids of the head and of two more nodes, in that order."""
    first = ray.nodes()[0]["NodeID"]
    second = join(ADDRESS, root, labels={"zone": "a"}, resources={"disk": 1})
    return [first, second, join(ADDRESS, root, labels={"zone": "b"})]


@pytest.fixture
def create(nodes):
    made = []

    def create(name="set", actor_class=Daemon, **options):
        made.append(DaemonSet.create(name, actor_class, **options))
        return made[-1]

    yield create
    for each in made:
        each.delete()
    assert live_parts() == []


def get(reference):
    return ray.get(reference, timeout=TIMEOUT_S)


def ask(actor, function=os.getpid, **options):
    return get(actor.call.options(**options).remote(function))


def seen(daemons, kind):
    return [event.node_id for event in daemons.events() if event.kind == kind]


def test_members_are_on_every_node_under_stable_names(create, nodes):
    daemons = create("a/b c", ray.remote(Daemon), per_node=2, kwargs={"value": "given"})
    for node in nodes:
        for index in range(2):
            actor = DaemonSet.get("a/b c").actor(node, index)
            found = ask(actor, lambda: ray.get_runtime_context().get_node_id())
            name = ask(actor, lambda: ray.get_runtime_context().get_actor_name())
            assert (found, name) == (node, f"rayenv.DaemonSet/a/b c/{node}/{index}")
    assert get(daemons.local().value.remote()) == "given"
    on_last = ray.remote(num_cpus=0, label_selector={"zone": "b"})(lambda daemons: daemons.local(1))
    assert get(on_last.remote(daemons))._actor_id == actor._actor_id
    assert ray.available_resources()["CPU"] == 2
    with pytest.raises(IndexError, match="from 0 to 1"):
        daemons.local(2)
    with pytest.raises(ValueError, match="exists"):
        create("a/b c")
    daemons.delete()
    with pytest.raises(LookupError, match="has been deleted"):
        daemons.local()
    with pytest.raises(ValueError, match="no daemonset named"):
        DaemonSet.get("a/b c")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"node_labels": {"zone": "!a"}}, [0, 2]),
        ({"node_labels": {"zone": "in(a, b)"}}, [1, 2]),
        ({"node_resources": {"disk": 1}}, [1]),
        ({"options": {"num_cpus": 0.5}, "per_node": 2}, [1, 2]),
    ],
)
def test_members_run_only_on_nodes_with_matching_labels_and_resources(
    create, nodes, options, expected
):
    daemons = create(**options)
    assert set(seen(daemons, "joined")) == {nodes[number] for number in expected}
    with pytest.raises(LookupError, match="does not match"):
        daemons.actor(nodes[min({0, 1, 2} - set(expected))])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": ""}, "name must be"),
        ({"actor_class": print}, "actor_class must be a class"),
        ({"per_node": 0}, "per_node must be"),
        ({"node_labels": ["a"]}, "node_labels must be a dict"),
        ({"node_labels": {"zone": "in(a"}}, "node_labels: Invalid label selector"),
        ({"node_resources": {"GPU": "1"}}, r"node_resources\['GPU'\] must be a number"),
        ({"options": {"lifetime": "detached"}}, "pass detached="),
        ({"options": {"num_cpu": 1}}, "num_cpu"),
        ({"reserve": True}, "nothing to reserve"),
        ({"idle_seconds": 0}, "idle_seconds must be"),
    ],
)
def test_create_rejects_bad_arguments(create, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        create(**options)


@pytest.mark.parametrize("retries", [0, -1])
def test_calls_wait_for_a_members_start_follow_max_task_retries_and_fail_after_ray_kill(
    create, nodes, folder, retries
):
    gate = folder / "gate"
    options = {"options": {"max_task_retries": retries}, "node_labels": {"zone": "a"}}
    daemons = create(kwargs={"gate": gate}, **options)
    actor = daemons.actor(nodes[1])
    early = actor.call.remote(os.getpid)
    assert ray.wait([early], timeout=1)[0] == []
    gate.touch()
    pid = get(early)

    def work():
        Path(f"{gate}.{os.getpid()}").touch()
        while os.getpid() == pid:
            time.sleep(0.02)
        return os.getpid()

    calls = [actor.call.remote(work)]
    until(Path(f"{gate}.{pid}").exists)
    gate.unlink()
    (folder / "gate.waiting").unlink()
    os.kill(pid, signal.SIGKILL)
    until((folder / "gate.waiting").exists)
    calls.append(actor.call.remote(os.getpid))
    for call in calls if retries == 0 else ():
        with pytest.raises(ActorUnavailableError):
            get(call)
    gate.touch()
    restarted = ask(actor, max_task_retries=-1)
    assert restarted != pid
    assert retries == 0 or get(calls) == [restarted] * 2

    ray.kill(actor)
    with pytest.raises(ActorDiedError):
        until(lambda: ask(actor, max_task_retries=-1) is None)
    name = f"rayenv.DaemonSet/set/{nodes[1]}/0"
    until(lambda: name in live_parts())
    assert ask(daemons.actor(nodes[1])) not in (pid, restarted)


def test_a_joining_node_gets_members_and_calls_to_them_fail_after_the_node_leaves(
    create, nodes, root
):
    sets = {
        (retries, reserve): create(
            f"{retries} {reserve}",
            options={"max_task_retries": retries, "num_cpus": 0.1},
            reserve=reserve,
            node_labels={"zone": "c"},
        )
        for retries in (0, -1)
        for reserve in (False, True)
    }
    watcher = create("watcher").local()
    told = watcher.call.remote(lambda: DaemonSet.get("watcher").events(3, timeout=None))
    node = join(ADDRESS, root, labels={"zone": "c"})
    assert [(event.number, event.kind, event.node_id) for event in get(told)] == [
        (4, "joined", node)
    ]
    actors = {key: daemons.actor(node) for key, daemons in sets.items()}
    get([actor.call.remote(os.getpid) for actor in actors.values()])
    running = {key: actor.call.remote(lambda: time.sleep(600)) for key, actor in actors.items()}
    assert run("rayenv", "stop", "--node-id", node).returncode == 0

    gone = (ActorDiedError, ActorUnschedulableError)
    for (retries, reserve), daemons in sets.items():
        until(lambda daemons=daemons: seen(daemons, "left") == [node])
        with pytest.raises(gone if retries else (*gone, ActorUnavailableError)):
            get(running[retries, reserve])
        with pytest.raises(gone):
            ask(actors[retries, reserve])
        with pytest.raises(LookupError, match="has gone"):
            daemons.actor(node)
    assert not [part for part in live_parts() if node in part]


@pytest.mark.parametrize("part", ["constructor", "env"])
def test_a_member_that_fails_is_reported_and_tried_again(create, nodes, folder, part):
    missing = folder / "missing.zip"
    options, error = {
        "constructor": ({"kwargs": {"needs": missing}}, ActorDiedError),
        "env": (
            {"options": {"runtime_env": {"working_dir": f"file://{missing}"}}},
            RuntimeEnvSetupError,
        ),
    }[part]
    daemons = create(node_labels={"zone": "a"}, **options)
    member = ray.get_actor(f"rayenv.DaemonSet/set/{nodes[1]}/0")
    for retries in (0, -1):
        with pytest.raises(error, match="missing.zip"):
            ask(member, max_task_retries=retries)
    until(lambda: len(seen(daemons, "failed")) == 2)
    with pytest.raises(RuntimeError, match="(?s)will be tried again.*missing.zip"):
        daemons.actor(nodes[1])
    make_zip(missing, {"file": ""})
    until(lambda: len(live_parts()) == 2)
    assert ask(daemons.actor(nodes[1]))


def test_a_reservation_holds_through_a_members_restart_beside_a_placement_group(create, nodes):
    group = ray.util.placement_group([{"CPU": 0.5}], bundle_label_selector=[{"zone": "a"}])
    strategy = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
    options = {"options": {"num_cpus": 0.5}, "reserve": True, "node_labels": {"zone": "a"}}
    make = ray.remote(num_cpus=0.5, scheduling_strategy=strategy)(
        lambda: DaemonSet.create("set", Daemon, **options)
    )
    daemons = get(make.remote())
    actor = daemons.actor(nodes[1])
    pid = ask(actor)
    rival = ray.remote(num_cpus=0.5, label_selector={"zone": "a"})(lambda: 1).remote()
    assert ray.wait([rival], timeout=1)[0] == []
    os.kill(pid, signal.SIGKILL)
    until(lambda: ask(actor, max_task_retries=-1) != pid)
    assert ray.wait([rival], timeout=1)[0] == []
    daemons.delete()
    assert get(rival) == 1
    assert ray.util.placement_group_table(group)["state"] == "CREATED"
    ray.util.remove_placement_group(group)


def test_a_daemonset_survives_a_controller_restart_and_keeps_idle_members_with_no_autoscaler(
    create, nodes
):
    daemons = create(idle_seconds=1)
    pids, events = [ask(daemons.actor(node)) for node in nodes], daemons.events()
    controller = ray.get_actor("rayenv.DaemonSet/set/controller")
    pid = get(controller.__ray_call__.remote(lambda _: os.getpid()))
    os.kill(pid, signal.SIGKILL)
    assert daemons.events() == events
    assert daemons.events(len(events), timeout=12) == []  # Ray's monitor runs twice in 12 s.
    assert [ask(daemons.actor(node)) for node in nodes] == pids
    ray.kill(doomed := daemons.actor(nodes[2]))
    until(lambda: daemons.actor(nodes[2])._actor_id != doomed._actor_id)


def test_killing_the_controller_deletes_the_daemonset_but_not_a_new_daemonset_of_that_name(
    create, nodes
):
    options = {"options": {"num_cpus": 0.1}, "reserve": True, "detached": True}
    daemons = create(**options)
    pid = ask(daemons.actor(nodes[1]))
    ray.kill(ray.get_actor("rayenv.DaemonSet/set/controller"))
    until(lambda: live_parts() == [] and not is_alive(pid))
    with pytest.raises(LookupError, match="has been deleted"):
        daemons.local()

    create(**options)
    ray.kill(ray.get_actor("rayenv.DaemonSet/set/controller"))
    until(lambda: "rayenv.DaemonSet/set/controller" not in live_parts())
    member = create(**options).actor(nodes[1])
    until(lambda: len(named("ray::Janitor")) == 1)
    assert ask(member)


def named(title):
    everyone = psutil.process_iter(["cmdline"])
    return [each for each in everyone if (each.info["cmdline"] or [""])[0].strip() == title]


def test_a_daemonset_ends_with_its_job_unless_detached(create, nodes):
    script = f"""
import os, ray, rayenv
ray.init({ADDRESS!r})
class Big:
    def __init__(self, data): self.size = len(data)
    def look(self): return self.size
for name in ("tied", "detached"):
    rayenv.DaemonSet.create(
        name, Big, args=[b"x" * 10**6], options={{"num_cpus": 0.1}}, reserve=True,
        detached=name == "detached", namespace="elsewhere",
    )
class Maker:
    def make(self, detached):
        return rayenv.DaemonSet.create("late", Big, args=[b""], detached=detached)
maker = ray.remote(Maker).options(name="maker", namespace="elsewhere", lifetime="detached").remote()
ray.get(maker.__ray_ready__.remote())
os._exit(0)"""
    result = run("python", "-c", script)
    assert result.returncode == 0, result.stderr
    until(lambda: not [part for part in live_parts() if "tied" in part])
    daemons = DaemonSet.get("detached", namespace="elsewhere")
    ray.kill(doomed := daemons.actor(nodes[1]))
    until(lambda: daemons.actor(nodes[1])._actor_id != doomed._actor_id)
    assert get(daemons.actor(nodes[1]).look.remote()) == 10**6
    daemons.delete()

    maker = ray.get_actor("maker", "elsewhere")
    with pytest.raises(ValueError, match="has ended, so pass detached=True"):
        get(maker.make.remote(False))
    late = get(maker.make.remote(True))
    assert get(late.local().look.remote()) == 0
    late.delete()
    ray.kill(maker)
