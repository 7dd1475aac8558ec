"""The public API of daemonsets."""

from __future__ import annotations

import contextlib
import inspect
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ray

from rayenv._daemonset import internals
from rayenv._daemonset.controller import Controller
from rayenv._daemonset.spec import Spec, controller_name

POLL_S = 0.2


class Event(NamedTuple):
    number: int  # Events are numbered from 1, with no gaps.
    kind: str  # "joined", "left", "failed", "stepped_aside" or "returned".
    node_id: str
    time: float  # The value of time.time() on the head node.
    cause: str  # The cause, for a "failed" event.


class DaemonSet:
    """An actor, or several, on every node that matches. It can be passed to tasks and actors."""

    def __init__(self, name: str, namespace: str, controller: Any) -> None:
        """Use create() or get()."""
        self._name, self._namespace, self._controller = name, namespace, controller

    def __repr__(self) -> str:
        return f"DaemonSet({self._name!r})"

    @classmethod
    def create(
        cls,
        name: str,
        actor_class: Any,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        per_node: int = 1,
        node_labels: Mapping[str, str] | None = None,
        node_resources: Mapping[str, float] | None = None,
        reserve: bool = False,
        detached: bool = False,
        namespace: str | None = None,
        idle_seconds: float | None = 60,
    ) -> DaemonSet:
        """Starts `actor_class.options(**options).remote(*args, **kwargs)` on each matching node.

        Returns once the actors have been requested. Raises ValueError if the name is taken.
        """
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be a string that is not empty, but is {name!r}")
        if not isinstance(actor_class, ray.actor.ActorClass):
            if not inspect.isclass(actor_class):
                raise TypeError(
                    f"actor_class must be a class, but is {actor_class!r}; pass a "
                    "constructor's arguments as args=, and an actor's options as options="
                )
            actor_class = ray.remote(actor_class)
        if not isinstance(args, list | tuple):
            raise TypeError("args must be a list or a tuple")
        spec = Spec(
            actor_class,
            tuple(args),
            as_dict("kwargs", kwargs),
            as_dict("options", options),
            per_node,
            as_dict("node_labels", node_labels),
            as_dict("node_resources", node_resources),
            reserve,
            idle_seconds,
        )
        spec.check()
        namespace = namespace or current_namespace()
        pickled = ray.cloudpickle.dumps(spec)
        remote_class = ray.remote(Controller).options(
            **internals.options_for_the_head(),
            name=controller_name(name),
            namespace=namespace,
            max_task_retries=-1,
        )
        job_id = ray.get_runtime_context().get_job_id()
        try:
            controller = remote_class.remote(name, namespace, job_id, detached)
        except ray.exceptions.ActorAlreadyExistsError:
            raise ValueError(
                f"a daemonset named {name!r} exists: use DaemonSet.get(), or delete it first"
            ) from None
        made = cls(name, namespace, controller)
        try:
            ray.get(controller.start.remote(pickled))
        except BaseException:
            made.delete()
            raise
        return made

    @classmethod
    def get(cls, name: str, *, namespace: str | None = None) -> DaemonSet:
        """Returns the named daemonset. Like ray.get_actor(), raises ValueError if none exists."""
        namespace = namespace or current_namespace()
        try:
            return cls(name, namespace, ray.get_actor(controller_name(name), namespace))
        except ValueError:
            raise ValueError(
                f"there is no daemonset named {name!r} in the namespace {namespace!r}"
            ) from None

    def actor(self, node_id: str, index: int = 0) -> Any:
        """Returns the handle of a member, which may still be starting.

        A member that was removed from an idle node is started again.
        """
        if not isinstance(node_id, str) or not re.fullmatch("[0-9a-f]{56}", node_id):
            raise ValueError(f'node_id must be hex, as in ray.nodes()[0]["NodeID"]: {node_id!r}')
        if type(index) is not int:
            raise TypeError(f"index must be a whole number, but is {index!r}")
        while (answer := self._ask("member", node_id, index)) is None:
            time.sleep(POLL_S)  # The creator has not sent the spec to the controller yet.
        if isinstance(answer, Exception):
            raise answer
        return answer

    def local(self, index: int = 0) -> Any:
        """Returns the handle of a member on the caller's node."""
        return self.actor(ray.get_runtime_context().get_node_id(), index)

    def events(self, after: int = 0, *, timeout: float | None = 0) -> list[Event]:
        """Returns the events numbered above `after`. Waits up to `timeout` seconds for one."""
        started = time.monotonic()
        while not (events := self._ask("events", after)):
            if timeout is not None and time.monotonic() - started >= timeout:
                break
            time.sleep(POLL_S)
        return [Event(*event) for event in events]

    def delete(self) -> None:
        """Removes every member and reservation, and frees the name. It is safe to repeat."""
        with contextlib.suppress(LookupError):
            self._ask("delete")
        # The controller kills itself. Poll its name instead of calling it, since Ray would tell the
        # driver about a call that the controller's death interrupted.
        name, own_id = controller_name(self._name), self._controller._actor_id
        with contextlib.suppress(ValueError):
            while ray.get_actor(name, self._namespace)._actor_id == own_id:
                time.sleep(0.05)

    def _ask(self, method: str, *args: Any) -> Any:
        try:
            return ray.get(getattr(self._controller, method).remote(*args))
        except ray.exceptions.ActorDiedError:
            raise LookupError(f"the daemonset {self._name!r} has been deleted") from None


def as_dict(field: str, value: Mapping[str, Any] | None) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"{field} must be a dict, but is {value!r}")
    return dict(value or {})


def current_namespace() -> str:
    if not ray.is_initialized():
        ray.init()  # As Ray's own calls do.
    return str(ray.get_runtime_context().namespace)
