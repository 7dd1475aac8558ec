"""The actor on the head node that keeps a daemonset's members in line with its spec."""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import ray

from rayenv._daemonset import internals
from rayenv._daemonset.idleness import Activity, Autoscaler
from rayenv._daemonset.janitor import Janitor
from rayenv._daemonset.members import Members
from rayenv._daemonset.spec import Spec, member_name, node_of

FORMAT = 1
ROUND_S = 0.5
EVENTS_KEPT = 1000
LONGEST_CAUSE = 2000
LONGEST_BACKOFF_S = 30
START_TIMEOUT_S = 60
logger = logging.getLogger("rayenv.DaemonSet")


class Controller:
    """A detached actor, so that it can clean up after its job. It saves its state in GCS."""

    def __init__(self, name: str, namespace: str, job_id: str, detached: bool) -> None:
        self.name, self.job_id, self.detached = name, job_id, detached
        self.born = time.monotonic()
        self.itself = ray.get_runtime_context().current_actor
        prefix = f"daemonset/{ray.get_runtime_context().get_actor_id()}"
        self.spec_key, self.state_key = f"{prefix}/spec", f"{prefix}/state"
        self.members = Members(name, namespace)
        self.activity, self.autoscaler = Activity(name), Autoscaler()
        self.lock = threading.Lock()  # Guards all attributes below.
        self.spec: Spec | None = None
        self.nodes: dict[str, Any] = {}  # The live nodes that match the spec.
        self.last_work: dict[str, float] = {}
        self.handles: dict[str, Any] = {}
        self.backoff: dict[str, tuple[float, float]] = {}  # The delay and its end, by member.
        # state["nodes"] maps each node id to whether the node's members are present.
        self.state: dict[str, Any] = {"format": FORMAT, "nodes": {}, "events": [], "ending": False}
        self.saved = internals.load(self.state_key)
        if self.saved:
            self.state = json.loads(self.saved)
        if pickled := internals.load(self.spec_key):
            self.spec = ray.cloudpickle.loads(pickled)
        for work in (self.keep, self.watch_idleness):
            threading.Thread(target=self.repeat, args=[work], daemon=True).start()

    def start(self, pickled: bytes) -> None:
        with self.lock:
            if not self.spec:
                if not self.detached and internals.has_ended(self.job_id):
                    raise ValueError(f"the job {self.job_id} has ended, so pass detached=True")
                spec = ray.cloudpickle.loads(pickled)
                # A controller that was just killed may have left members.
                self.members.remove_all()
                keys = [self.spec_key, self.state_key]
                janitor = ray.remote(Janitor).options(**internals.options_for_the_head())
                own_id = self.itself._actor_id.binary()
                janitor.remote(self.name, self.members.namespace, own_id, keys)
                internals.save(self.spec_key, pickled)
                self.spec = spec
            self.reconcile()

    def member(self, node_id: str, index: int) -> Any:
        """Returns a member's handle, None before start(), or an error for the caller to raise."""
        with self.lock:
            if self.state["ending"]:
                return LookupError(f"the daemonset {self.name!r} has been deleted")
            if not self.spec:
                return None
            if not 0 <= index < self.spec.per_node:
                return IndexError(f"index must be from 0 to {self.spec.per_node - 1}, not {index}")
            self.note_work(node_id)
            name = member_name(self.name, node_id, index)
            if actor := node_id in self.nodes and self.members.find(name):
                return actor
            self.reconcile()
            if node_id not in self.nodes:
                return LookupError(
                    f"the daemonset {self.name!r} has no member on the node {node_id}, which has "
                    "gone, is unknown or does not match"
                )
            if actor := self.members.find(name):
                return actor
            failures = [e for e in self.state["events"] if e[1:3] == ["failed", node_id]]
            cause = failures[-1][4] if failures else "see the controller's log"
            return RuntimeError(f"{name} cannot start, and will be tried again: {cause}")

    def events(self, after: int) -> list[list[Any]]:
        with self.lock:
            return [event for event in self.state["events"] if event[0] > after]

    def delete(self) -> None:
        with self.lock:
            self.end()

    def repeat(self, work: Callable[[], float]) -> None:
        while True:
            pause = 5.0
            try:
                pause = work()
            except Exception:  # For example, GCS is restarting.
                logger.exception("the controller of the daemonset %r will try again", self.name)
            time.sleep(pause)

    def keep(self) -> float:
        with self.lock:
            # A detached actor may create a daemonset under a job that ended long ago. So until
            # start() gives the spec, the job's end counts only after a time-out.
            is_overdue = time.monotonic() - self.born > START_TIMEOUT_S
            ends_with_job = not self.detached if self.spec else is_overdue
            if self.state["ending"] or (ends_with_job and internals.has_ended(self.job_id)):
                self.end()
                internals.erase(self.spec_key)
                internals.erase(self.state_key)
                ray.kill(self.itself)
                return 60
            self.reconcile()
        return ROUND_S

    def end(self) -> None:
        self.state["ending"] = True
        self.save()
        self.members.remove_all()

    def reconcile(self) -> None:
        if not self.spec or self.state["ending"]:
            return
        live = (node for node in ray.nodes() if node["Alive"])
        self.nodes = {node["NodeID"]: node for node in live if self.spec.matches(node)}
        present = self.state["nodes"]
        for node_id in [each for each in self.nodes if each not in present]:
            present[node_id] = True
            self.add_event("joined", node_id)
        names = self.members.live_names()
        wanted = {each for each in self.nodes if present[each]}
        self.members.remove_actors({n for n in names if node_of(self.name, n) not in wanted})
        for node_id in [each for each in present if each not in self.nodes]:
            self.members.remove_reservation(node_id)
            del present[node_id]
            self.last_work.pop(node_id, None)
            self.add_event("left", node_id)
        for table in (self.handles, self.backoff):
            for name in [each for each in table if node_of(self.name, each) not in wanted]:
                del table[name]
        self.save()
        for node_id in wanted:
            for index in range(self.spec.per_node):
                if member_name(self.name, node_id, index) not in names:
                    self.replace(self.spec, node_id, index)
        self.save()

    def replace(self, spec: Spec, node_id: str, index: int) -> None:
        """Starts a member that is new, was killed or failed. Ray restarts one that crashes."""
        name = member_name(self.name, node_id, index)
        dead = self.handles.pop(name, None)
        if cause := dead and internals.cause_of_death(dead):
            self.back_off(name, node_id, cause)
        elif dead:
            self.backoff.pop(name, None)
        if time.monotonic() < self.backoff.get(name, (0, 0))[1]:
            return
        try:
            self.handles[name] = self.members.find(name) or self.members.make(spec, node_id, index)
        except Exception as error:
            self.back_off(name, node_id, f"{type(error).__name__}: {error}")

    def back_off(self, name: str, node_id: str, cause: str) -> None:
        length = min(self.backoff.get(name, (0.5, 0))[0] * 2, LONGEST_BACKOFF_S)
        self.backoff[name] = (length, time.monotonic() + length)
        self.add_event("failed", node_id, cause[-LONGEST_CAUSE:])

    def watch_idleness(self) -> float:
        idle_seconds = self.spec.idle_seconds if self.spec else None
        if idle_seconds is None:
            return 1
        nodes = {
            node_id: node
            for node_id, node in self.nodes.items()
            if internals.HEAD_RESOURCE not in node["Resources"]
        }
        can_shrink = nodes and self.autoscaler.is_running()
        busy = self.activity.busy_nodes(nodes) if can_shrink else dict.fromkeys(nodes, True)
        draining = internals.draining_nodes()
        with self.lock:
            for node_id, is_busy in busy.items():
                is_present = self.state["nodes"].get(node_id)
                if is_busy is not False and (is_present or (is_busy and node_id not in draining)):
                    self.note_work(node_id)
                idle_since = self.last_work.setdefault(node_id, time.monotonic())
                if is_present and time.monotonic() - idle_since >= idle_seconds:
                    self.state["nodes"][node_id] = False
                    self.add_event("stepped_aside", node_id)
                    self.reconcile()
                if not self.state["nodes"].get(node_id, True):
                    self.members.remove_reservation(node_id)
        return min(max(idle_seconds / 10, ROUND_S), 5)

    def note_work(self, node_id: str) -> None:
        if node_id not in self.state["nodes"]:
            return
        self.last_work[node_id] = time.monotonic()
        if not self.state["nodes"][node_id]:
            self.state["nodes"][node_id] = True
            self.add_event("returned", node_id)

    def add_event(self, kind: str, node_id: str, cause: str = "") -> None:
        events = self.state["events"]
        events.append([events[-1][0] + 1 if events else 1, kind, node_id, time.time(), cause])
        del events[:-EVENTS_KEPT]

    def save(self) -> None:
        if (text := json.dumps(self.state).encode()) != self.saved:
            internals.save(self.state_key, text)
            self.saved = text
