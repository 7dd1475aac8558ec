"""The actor that cleans up after a controller that was ended with ray.kill."""

from __future__ import annotations

import logging
import threading
import time

import ray

from rayenv._daemonset import internals
from rayenv._daemonset.members import Members
from rayenv._daemonset.spec import controller_name

POLL_S = 1
logger = logging.getLogger("rayenv.DaemonSet")


class Janitor:
    """Removes the detached members, which Ray would keep for ever, and then kills itself."""

    def __init__(self, name: str, namespace: str, controller_id: bytes, keys: list[str]) -> None:
        self.members = Members(name, namespace)
        self.controller_id, self.keys = controller_id, keys
        self.itself = ray.get_runtime_context().current_actor
        threading.Thread(target=self.watch, daemon=True).start()

    def watch(self) -> None:
        while True:
            time.sleep(POLL_S)
            try:
                if internals.is_dead(self.controller_id):
                    self.clean_up()
            except Exception:  # For example, GCS is restarting.
                logger.exception(
                    "the janitor of the daemonset %r will try again", self.members.name
                )

    def clean_up(self) -> None:
        # A new daemonset of the same name removes the old members itself, and then makes its own.
        self.members.remove_all(lambda: not self.has_successor())
        for key in self.keys:
            internals.erase(key)
        ray.kill(self.itself)

    def has_successor(self) -> bool:
        wanted = {"name": controller_name(self.members.name), "namespace": self.members.namespace}
        return wanted in ray.util.list_named_actors(all_namespaces=True)
