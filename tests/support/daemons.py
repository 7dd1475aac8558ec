import time
from pathlib import Path

import ray


def daemon_class():
    """Returns an actor class. The class is local so that it is pickled by value."""

    class Daemon:
        def __init__(self, value=None, gate=None, needs=None):
            self.given = value
            if needs:
                needs.stat()
            if gate:
                Path(f"{gate}.waiting").touch()
            while gate and not gate.exists():
                time.sleep(0.02)

        def value(self):
            return self.given

        def call(self, function):
            return function()

    return Daemon


def live_parts():
    """Returns the names of all daemonsets' live actors and placement groups."""
    groups = ray.util.placement_group_table().values()
    names = [group["name"] for group in groups if group["state"] != "REMOVED"]
    names += [actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True)]
    return [name for name in names if name.startswith("rayenv.DaemonSet/")]
