"""Decides whether a node uses rayenv, and attaches to Ray when Ray is imported.

Python imports this module at every start, so it imports nothing that is not already loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

SERVICES = "ray._private.services"
SERIALIZATION = "ray._private.serialization"
PUT_REPORTS = "RAYENV_PUT_REPORTS"  # Set for a worker that has a memory cap.
PLUGIN_PREFIX = "RAY_RUNTIME_ENV_PLUGIN_"

explicitly_on = False
only_plugins: str | None = None  # The value of --runtime-env-plugins.


def is_on() -> bool:
    """Call this when a node starts: a script may change the variables after Python has started."""
    if explicitly_on:
        return True
    setting = os.environ.get("RAYENV", "").strip().lower()
    if setting in ("1", "true", "on", "yes"):
        return True
    if setting in ("0", "false", "off", "no"):
        return False
    if setting:
        from rayenv._errors import StartError

        raise StartError(f"RAYENV cannot be {setting!r}\nhint: set it to 1 or 0")
    return any(
        value and name.startswith(PLUGIN_PREFIX) and name != PLUGIN_PREFIX + "SCHEMAS"
        for name, value in os.environ.items()
    )


def switch_on() -> None:
    global explicitly_on
    explicitly_on = True
    watch_for_ray()


def watch_for_ray() -> None:
    if SERVICES in sys.modules:
        wrap_process_starter(sys.modules[SERVICES])
    elif not any(isinstance(finder, AfterImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, AfterImport(SERVICES, wrap_process_starter))
        # The worker itself reports its puts through its entry script.
        if PUT_REPORTS in os.environ and not sys.argv[0].endswith("_worker/entry.py"):
            sys.meta_path.insert(0, AfterImport(SERIALIZATION, follow_child_puts))


def follow_child_puts(serialization: "ModuleType") -> None:
    from rayenv._worker import child_puts

    if folder := os.environ.get(PUT_REPORTS):
        child_puts.follow_puts(serialization, folder)


def wrap_process_starter(services: "ModuleType") -> None:
    """Wraps start_ray_process, the function through which Ray starts all its processes."""
    start = getattr(services, "start_ray_process", None)
    if start is None:
        if is_on():
            from rayenv._errors import StartError

            version = getattr(sys.modules.get("ray._version"), "version", "")
            raise StartError(f"cannot attach to Ray {version}: Ray has no start_ray_process")
        return
    if hasattr(start, "with_rayenv"):
        return

    def start_ray_process(
        command: list[str], process_type: str, *args: object, **kwargs: object
    ) -> object:
        # Checking before GCS starts as well shows most errors to the user at once.
        if process_type in ("gcs_server", "raylet"):
            command = prepare(command, process_type)
        return start(command, process_type, *args, **kwargs)

    vars(start_ray_process)["with_rayenv"] = True
    vars(services)["start_ray_process"] = start_ray_process


def prepare(command: list[str], process_type: str) -> list[str]:
    """Returns the command that Ray should run in place of `command`."""
    from rayenv._errors import StartError

    try:
        if not is_on():
            return command
        from rayenv._attach import raylet_command

        raylet_command.check_ray()
        if process_type == "raylet":
            return raylet_command.rewrite_raylet(command, only_plugins)
        raylet_command.check_agent(only_plugins)
        return command
    except StartError as error:
        import click

        from rayenv._attach import refused_node

        refused_node.kill_processes()
        context = click.get_current_context(silent=True)
        if context is not None and context.command.name == "start":
            raise click.ClickException(str(error)) from None  # `ray start` prints no traceback.
        raise


class AfterImport:
    """A one-time import hook that passes the named module to `action` once it has loaded."""

    def __init__(self, name: str, action: "Callable[[ModuleType], None]") -> None:
        self.name = name
        self.action = action

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != self.name:
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)
        spec = find_spec(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: "ModuleType") -> None:
                execute(module)
                self.action(module)

            vars(spec.loader)["exec_module"] = exec_module
        return spec
