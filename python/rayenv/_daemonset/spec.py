"""A daemonset's specification, and the names of its actors and reservations."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

PREFIX = "rayenv.DaemonSet/"
# The actor options that the controller sets, or that would place an actor elsewhere.
OWN_OPTIONS = {
    "name": "each member is named after its node",
    "namespace": "pass namespace= to create()",
    "lifetime": "pass detached= to create()",
    "get_if_exists": "use DaemonSet.get()",
    "max_restarts": "members always restart",
    "label_selector": "pass node_labels= to create()",
    "accelerator_type": "pass node_labels={'ray.io/accelerator-type': ...} to create()",
    "scheduling_strategy": "each member is pinned to its node",
    "fallback_strategy": "each member is pinned to its node",
    "placement_group": "pass reserve=True to create()",
}


def controller_name(name: str) -> str:
    """This name cannot collide with a member's, whatever the daemonsets are called."""
    return f"{PREFIX}{name}/controller"


def member_name(name: str, node_id: str, index: int) -> str:
    return f"{PREFIX}{name}/{node_id}/{index}"


def node_of(name: str, part_name: str) -> str | None:
    """Returns the node id in the name of a member or reservation of the daemonset `name`."""
    match = re.fullmatch(rf"{re.escape(PREFIX + name)}/([0-9a-f]{{56}})/(\d+|reserved)", part_name)
    return match[1] if match else None


def reservation_name(name: str, node_id: str) -> str:
    return f"{PREFIX}{name}/{node_id}/reserved"


def label_matches(selector: str, value: str | None) -> bool:
    """Supports Ray's label selectors: "a", "!a", "in(a,b)" and "!in(a,b)"."""
    wanted = selector.removeprefix("!")
    listed = re.fullmatch(r"in\((.*)\)", wanted)
    values = [each.strip() for each in listed[1].split(",")] if listed else [wanted]
    return (value in values) != selector.startswith("!")


@dataclass
class Spec:
    actor_class: Any  # Decorated with ray.remote.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    options: dict[str, Any]
    per_node: int
    node_labels: dict[str, str]
    node_resources: dict[str, float]
    reserve: bool
    idle_seconds: float | None

    def all_options(self) -> dict[str, Any]:
        """A member takes no CPU unless it asks for one, so it fits on a full node."""
        given = {**self.actor_class._default_options, **self.options}
        return {**given, "num_cpus": given.get("num_cpus") or 0}

    def resources(self) -> dict[str, float]:
        """Returns the resources that one member takes."""
        options = self.all_options()
        named = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
        amounts = {name: options.get(option) for name, option in named.items()}
        amounts.update(options.get("resources") or {})
        return {name: amount for name, amount in amounts.items() if amount}

    def matches(self, node: Mapping[str, Any]) -> bool:
        needs = [*self.node_resources.items()]
        needs += [(name, amount * self.per_node) for name, amount in self.resources().items()]
        has_room = all(node["Resources"].get(name, 0) >= amount - 1e-6 for name, amount in needs)
        labels = self.node_labels.items()
        return has_room and all(label_matches(text, node["Labels"].get(k)) for k, text in labels)

    def check(self) -> None:
        if type(self.per_node) is not int or self.per_node < 1:
            raise ValueError(f"per_node must be a whole number from 1, but is {self.per_node!r}")
        if self.idle_seconds is not None and not is_positive(self.idle_seconds):
            raise ValueError("idle_seconds must be a number above 0, or None to keep the nodes")
        for key, selector in self.node_labels.items():
            if not isinstance(selector, str):
                raise TypeError(f'node_labels[{key!r}] must be a string, such as "a" or "in(a,b)"')
        for key, amount in self.node_resources.items():
            if not is_positive(amount):
                raise ValueError(f"node_resources[{key!r}] must be a number above 0")
        # The class's own max_restarts and lifetime are allowed, since it may be used alone too.
        given = self.actor_class._default_options.keys() - {"max_restarts", "lifetime"}
        for option in (given | self.options.keys()) & OWN_OPTIONS.keys():
            if self.all_options()[option] is not None:
                raise ValueError(f"a member cannot have the option {option}: {OWN_OPTIONS[option]}")
        self.actor_class.options(**self.options)  # Ray checks the rest.
        try:
            self.actor_class.options(label_selector=self.node_labels)
        except ValueError as error:
            raise ValueError(f"node_labels: {error}") from None
        if self.reserve and not self.resources():
            raise ValueError('reserve has nothing to reserve: add options={"num_cpus": 1}, say')


def is_positive(number: object) -> bool:
    return isinstance(number, int | float) and not isinstance(number, bool) and number > 0
