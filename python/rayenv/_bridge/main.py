"""Runs one of Ray's Python plugins for the agent: python _bridge/main.py package.module.Class.

The agent treats this process as a runner. Ray's own code drives the plugin, on one event loop.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import json
import logging
import os
import queue
import socket
import sys
import threading
import traceback
import types
from collections.abc import Coroutine, Generator
from typing import Any

if __name__ == "__main__":
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(os.path.realpath(__file__))]

from ray._common.utils import import_attr
from ray._private.runtime_env import plugin as ray_plugins
from ray.runtime_env import RuntimeEnv

from rayenv._bridge.abi import abi
from rayenv._bridge.call import Call, HostError, send
from rayenv._bridge.context import apply_changes, context_of, pass_on_fields, pass_on_variables

WORKING_DIR = "RAY_RUNTIME_ENV_CREATE_WORKING_DIR"
TICK_S = 0.1


def describe(error: BaseException) -> str:
    """Returns the error's text, followed by the last stack frames in the plugin's own code."""
    framework_paths = (
        os.path.dirname(__file__) + "/",
        os.path.dirname(ray_plugins.__file__),
        "<frozen",
    )
    places = [
        f"  at {frame.filename}:{frame.lineno}, in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(framework_paths) and "/importlib/" not in frame.filename
    ]
    return "\n".join([f"{type(error).__name__}: {error}", *places[-5:]])


class SetupLog(logging.Handler):
    def __init__(self, call: Call) -> None:
        super().__init__(logging.INFO)
        self.call = call

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A plugin may keep its logger after the call.
            level = min(record.levelno // 10 - 1, abi.LOG_ERROR)
            self.call.ask("log", level=level, message=self.format(record))


class WorkingDirs:
    """Sets Ray's WORKING_DIR variable in a process that sets up several envs at once."""

    def __init__(self) -> None:
        self.in_use: list[str] = []

    @staticmethod
    def show(folder: str | None) -> None:
        if folder is None:
            os.environ.pop(WORKING_DIR, None)
        else:
            os.environ[WORKING_DIR] = folder

    @types.coroutine
    def run(self, folder: str | None, work: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
        """Runs `work`, and sets the variable to `folder` whenever `work` resumes.

        Other threads see the folder of the coroutine that resumed last.
        """
        thrown: BaseException | None = None
        while True:
            self.show(folder)
            try:
                awaited = work.send(None) if thrown is None else work.throw(thrown)
                self.in_use += [folder] if folder else []
            except StopIteration:
                return
            finally:
                self.show(self.in_use[-1] if self.in_use else None)
            try:
                thrown = None
                yield awaited
            except BaseException as error:
                thrown = error
            if folder:
                self.in_use.remove(folder)


class Bridge:
    def __init__(self, path: str) -> None:
        os.environ.pop("RAY_RUNTIME_ENV_PLUGINS", None)  # Each plugin has its own bridge.
        self.node_variables = dict(os.environ)
        self.working_dirs = WorkingDirs()
        self.first_call: queue.Queue[Call] = queue.Queue()
        self.manager = ray_plugins.RuntimeEnvPluginManager()
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.kind: Any = import_attr(path)
        if not issubclass(type(self.kind), type):
            raise TypeError(f"{path} is not a class")
        self.manager.validate_plugin_class(self.kind)
        self.manager.validate_priority(self.kind.priority)
        self.name = str(self.kind.name)
        self.plugin: Any = None
        self.cache: Any = None
        self.uris: dict[str, list[str]] = {}  # By env id.
        self.users: collections.Counter[str] = collections.Counter()  # By URI.

    def greet(self, control: socket.socket) -> None:
        send(
            control,
            "plugin",
            name=self.name,
            version="-",
            abi="Python",
            fields=self.name,
            priority=int(self.kind.priority),
            hooks=["create", "delete_env"],
        )

    def init(self, call: Call) -> None:
        """As in Ray, the event loop is not running yet, so the plugin's constructor may run it."""
        try:
            self.plugin = self.kind()
            self.cache = self.manager.create_uri_cache_for_plugin(self.plugin)
        except (Exception, SystemExit) as error:
            call.ask("set_error", message=describe(error))
            return call.finish(abi.FAILED)
        asyncio.set_event_loop(self.loop)
        call.finish(abi.OK)

    async def create(self, call: Call) -> None:
        env = RuntimeEnv.deserialize(
            json.dumps(json.loads(call.runtime_env) | json.loads(call.spec))
        )
        launch = json.loads(call.ask("get_launch"))
        context = context_of(launch)
        fields = json.loads(env.serialize())
        logger = logging.Logger(self.name, logging.INFO)
        logger.addHandler(SetupLog(call))
        self.uris[call.env_id] = list(self.plugin.get_uris(env))
        self.users.update(self.uris[call.env_id])
        await self.working_dirs.run(
            json.loads(call.ask("get_job_env")).get(WORKING_DIR),
            ray_plugins.create_for_plugin_if_needed(env, self.plugin, self.cache, context, logger),
        )
        # In Ray, context.env_vars and the env's env_vars are one dict, unless it began empty.
        if given := fields.get("env_vars"):
            context.env_vars |= {k: v for k, v in env.env_vars().items() if v != given.get(k)}
        apply_changes(call, launch, context)
        pass_on_fields(call, fields, json.loads(env.serialize()))
        own_variables = {name: text for name, text in os.environ.items() if name != WORKING_DIR}
        pass_on_variables(call, self.node_variables, own_variables)

    def delete_env(self, env_id: str) -> None:
        for uri in self.uris.pop(env_id, []):
            self.users[uri] -= 1
            if self.users[uri] == 0:
                del self.users[uri]
                self.cache.mark_unused(uri)

    async def try_create(self, call: Call) -> Any:
        """Returns the hook's result code."""
        try:
            await self.create(call)
        except HostError:
            return abi.FAILED
        except (Exception, SystemExit) as error:
            call.ask("set_error", message=describe(error))
            return abi.FAILED
        return abi.OK

    def serve(self, connection: socket.socket) -> None:
        call = Call(connection)
        if call.hook == "init":
            self.first_call.put(call)
        elif call.hook == "create":
            self.await_create(call)
        else:  # Do not wait for the delete: another env's create may block the loop for long.
            self.loop.call_soon_threadsafe(self.delete_env, call.env_id)
            call.finish(abi.OK)

    def await_create(self, call: Call) -> None:
        """If the plugin blocks the loop, this never returns, and the agent kills the bridge."""
        ended = threading.Event()
        tasks: list[asyncio.Task[int]] = []

        def begin() -> None:
            tasks.append(self.loop.create_task(self.try_create(call)))
            tasks[0].add_done_callback(lambda _: ended.set())

        self.loop.call_soon_threadsafe(begin)
        while not ended.wait(TICK_S):
            if call.cancelled():
                self.loop.call_soon_threadsafe(lambda: tasks[0].cancel())
                ended.wait()
        with contextlib.suppress(OSError):
            call.finish(abi.CANCELLED if tasks[0].cancelled() else tasks[0].result())

    def accept(self, control: socket.socket) -> None:
        while (message := socket.recv_fds(control, 1, 1))[0]:
            for descriptor in message[1]:
                os.set_inheritable(descriptor, False)
                connection = socket.socket(fileno=descriptor)
                connection.settimeout(None)
                threading.Thread(target=self.serve, args=[connection], daemon=True).start()
        os._exit(0)


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    try:
        bridge = Bridge(sys.argv[1])
    except (Exception, SystemExit) as error:
        hint = "give package.module.Class, which the node's Python must be able to import"
        return send(control, "error", text=f"{describe(error)}\nhint: {hint}")
    bridge.greet(control)
    threading.Thread(target=bridge.accept, args=[control], daemon=True).start()
    bridge.init(bridge.first_call.get())
    bridge.loop.run_forever()


if __name__ == "__main__":
    main()
