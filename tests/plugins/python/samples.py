"""Python plugins as they are written for Ray's own agent."""

import asyncio
import os
import time
from pathlib import Path

from ray._private.runtime_env.plugin import RuntimeEnvPlugin


def note(text):
    with open(os.environ["SAMPLES_JOURNAL"], "a") as journal:
        print(text, file=journal)


class Scripted(RuntimeEnvPlugin):
    """Runs its field as Python code, which may edit `context` or `env`."""

    name = "scripted"

    def modify_context(self, uris, runtime_env, context, logger):
        names = {"context": context, "env": runtime_env, "logger": logger, "os": os, "time": time}
        exec(runtime_env[self.name], names)


class Early(Scripted):
    name = "Early-Bird"
    priority = 0


class Late(Scripted):
    name = "late"
    priority = 11


class Assets(RuntimeEnvPlugin):
    """Keeps state between its calls. Its field has "uris", and may name a file to "await"."""

    name = "assets"

    def __init__(self):
        self.made = asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, {}))

    @staticmethod
    def validate(runtime_env):
        if "uris" not in runtime_env["assets"]:
            raise ValueError("assets needs uris")

    def get_uris(self, runtime_env):
        return runtime_env.get("assets", {}).get("uris", [])

    async def create(self, uri, runtime_env, context, logger):
        note(f"create {uri}")
        logger.info("fetching %s", uri)
        try:
            while not Path(runtime_env["assets"].get("await", "/")).exists():
                await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            note(f"cancelled {uri}")
            raise
        self.made[uri] = os.environ.get("RAY_RUNTIME_ENV_CREATE_WORKING_DIR", "no folder")
        return 1000

    def modify_context(self, uris, runtime_env, context, logger):
        context.env_vars["ASSETS"] = ",".join(self.made[uri] for uri in uris or [None])

    def delete_uri(self, uri, logger):
        note(f"delete {uri}")
        return 1000


class Limits(Scripted):
    name = "cgroup"


class Threaded(RuntimeEnvPlugin):
    """Reads the working_dir's path in a thread, once the file that its field names exists."""

    name = "image"

    async def create(self, uri, runtime_env, context, logger):
        def look():
            note("waiting")
            while not Path(runtime_env["image"]).exists():
                time.sleep(0.02)
            return os.environ.get("RAY_RUNTIME_ENV_CREATE_WORKING_DIR", "no folder")

        context.env_vars["SEEN"] = await asyncio.to_thread(look)


class Unbuildable(Scripted):
    def __init__(self):
        raise OSError("no licence")
