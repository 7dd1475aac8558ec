"""Creates and removes a daemonset's actors and reservations (placement groups).

Both are detached and found by name, so a controller's death neither ends nor loses them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from rayenv._daemonset.spec import Spec, member_name, node_of, reservation_name


class Members:
    def __init__(self, name: str, namespace: str) -> None:
        self.name = name
        self.namespace = namespace

    def live_names(self) -> set[str]:
        actors = ray.util.list_named_actors(all_namespaces=True)
        names = (actor["name"] for actor in actors if actor["namespace"] == self.namespace)
        return {name for name in names if node_of(self.name, name)}

    def find(self, name: str) -> Any:
        with contextlib.suppress(ValueError):
            return ray.get_actor(name, self.namespace)
        return None

    def make(self, spec: Spec, node_id: str, index: int) -> Any:
        strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
        if spec.reserve:
            bundles = [spec.resources()] * spec.per_node
            group = self.reservation(node_id) or ray.util.placement_group(
                bundles,
                name=self.reservation_name(node_id),
                lifetime="detached",
                bundle_label_selector=[{"ray.io/node-id": node_id}] * len(bundles),
            )
            strategy = PlacementGroupSchedulingStrategy(group, index, False)
        own = {
            "name": member_name(self.name, node_id, index),
            "namespace": self.namespace,
            "lifetime": "detached",
            "max_restarts": -1,
            "num_cpus": spec.all_options()["num_cpus"],
            "scheduling_strategy": strategy,
        }
        return spec.actor_class.options(**spec.options | own).remote(*spec.args, **spec.kwargs)

    def reservation_name(self, node_id: str) -> str:
        """Includes the daemonset's namespace, since Ray names a group in its creator's instead."""
        return reservation_name(f"{self.namespace}/{self.name}", node_id)

    def reservation(self, node_id: str) -> Any:
        with contextlib.suppress(ValueError):
            return ray.util.get_placement_group(self.reservation_name(node_id))
        return None

    def remove_actors(self, names: set[str]) -> None:
        for name in names:
            if actor := self.find(name):
                ray.kill(actor)

    def remove_reservation(self, node_id: str) -> None:
        if group := self.reservation(node_id):
            ray.util.remove_placement_group(group)

    def remove_all(self, may_remove: Callable[[], bool] = lambda: True) -> None:
        """Calls `may_remove` after finding the actors or groups, and before removing them."""
        while names := self.live_names():
            actors = [actor for name in names if (actor := self.find(name))]
            if not may_remove():
                return
            for actor in actors:
                ray.kill(actor)
        groups = [
            PlacementGroup(ray.PlacementGroupID.from_hex(group_id))
            for group_id, group in ray.util.placement_group_table().items()
            if node_of(f"{self.namespace}/{self.name}", group["name"])
            and group["state"] != "REMOVED"
        ]
        for group in groups if may_remove() else ():
            ray.util.remove_placement_group(group)
