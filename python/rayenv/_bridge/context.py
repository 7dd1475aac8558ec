"""Converts a worker's launch to Ray's RuntimeEnvContext, and a plugin's changes to edits."""

from __future__ import annotations

import json
import os
import re
import shlex
from typing import Any

from ray._private.runtime_env.context import RuntimeEnvContext

from rayenv._bridge.abi import abi
from rayenv._bridge.call import Call, HostError

# In Ray the last plugin to set a value wins.
LAST_WINS = abi.EDIT_REPLACE | abi.EDIT_FALLBACK
# A script that the command prefix sources must not see the worker's arguments.
PREFIX_START, PREFIX_END = '_rayenv=("$@"); set --; ', ' exec "${_rayenv[@]}"'
PREFIX_NAME = "command_prefix"


def context_of(launch: dict[str, Any]) -> Any:
    variables = {
        edit["name"]: edit["value"] for edit in launch["variables"] if edit["kind"] == "set"
    }
    if path_entries(launch):
        variables["PYTHONPATH"] = launch["env"]["PYTHONPATH"]
    prefix = ["cd", shlex.quote(launch["cwd"]), "&&"] if launch["cwd"] else []
    wrapper = launch["wrapper"]
    for script, name in zip(wrapper, wrapper[1:], strict=False):
        if name == PREFIX_NAME:
            prefix += script.removeprefix(PREFIX_START).removesuffix(PREFIX_END).split(" ")
    return RuntimeEnvContext(
        command_prefix=prefix,
        env_vars=variables,
        py_executable=shlex.join(launch["interpreter"]),
        override_worker_entrypoint=launch["entrypoint"] or None,
        java_jars=list(launch["class_path"]),
    )


def path_entries(launch: dict[str, Any]) -> str:
    """Returns the entries that plugins prepended to PYTHONPATH, which the agent stores apart."""
    return ":".join(
        edit["value"]
        for edit in reversed(launch["variables"])
        if (edit["kind"], edit["name"]) == ("prepend", "PYTHONPATH")
    )


def edit_variables(call: Call, old: dict[str, str], new: dict[str, str], entries: str) -> None:
    for name, value in new.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise TypeError(f"context.env_vars[{name!r}] must be a string, as must its name")
        if value == old.get(name):
            continue
        if name == "PYTHONPATH" and entries and f":{entries}:" in f":{value}:":
            front, _, rest = f":{value}:".partition(f":{entries}:")
            for entry in reversed(list(filter(None, os.path.expandvars(front).split(":")))):
                call.edit(abi.EDIT_PREPEND_PATH, 0, name, entry)
            value = rest.removesuffix(":")
        # The agent prepends `entries` only after it has expanded variables.
        elif name != "PYTHONPATH" and entries:
            value = re.sub(r"\$(PYTHONPATH\b|\{PYTHONPATH\})", lambda _: old["PYTHONPATH"], value)
        call.edit(abi.EDIT_SET_ENV, LAST_WINS | abi.EDIT_EXPAND, name, value)
    for name in old.keys() - new.keys():
        kind = abi.EDIT_SET_ENV if name in os.environ else abi.EDIT_UNSET_ENV
        call.edit(kind, LAST_WINS, name, os.environ.get(name, ""))


def edit_prefix(call: Call, old: list[str], new: list[str]) -> None:
    """The `old` prefix is already applied, so only the words before and after it become edits."""
    start = next((i for i in range(len(new) + 1) if new[i : i + len(old)] == old), None)
    before, after = ([], new) if start is None else (new[:start], new[start + len(old) :])
    for words, flags in ((before, 0), (after, abi.EDIT_INNER)):
        if words:
            script = PREFIX_START + " ".join(words) + PREFIX_END
            call.edit(abi.EDIT_WRAP, flags, args=["bash", "-c", script, PREFIX_NAME])


def edit_interpreter(call: Call, old: list[str], text: str) -> None:
    """In Ray, py_executable affects only workers, so installers keep the previous interpreter."""
    try:
        call.ask("get_fact", name=abi.FACT_INSTALL_PYTHON)
    except HostError:
        call.ask("set_fact", name=abi.FACT_INSTALL_PYTHON, value=json.dumps(old))
    shell = ["bash", "-c", f'exec {text} "$@"', "py_executable"]
    call.edit(abi.EDIT_INTERPRETER, LAST_WINS, args=[text] if shlex.quote(text) == text else shell)


def pass_on_fields(call: Call, old: dict[str, Any], new: dict[str, Any]) -> None:
    """In Ray, plugins share one runtime_env, so a plugin may change the fields of later plugins."""
    changed = {name: new.get(name) for name in old | new if new.get(name) != old.get(name)}
    if changed:
        rewritten = json.dumps(json.loads(call.runtime_env) | changed)
        call.ask("set_fact", name=abi.FACT_NEW_RUNTIME_ENV, value=rewritten)


def pass_on_variables(call: Call, old: dict[str, str], new: dict[str, str]) -> None:
    """In Ray the installers inherit the variables that a plugin sets in its own process."""
    for name, value in new.items():
        if value != old.get(name):
            call.edit(abi.EDIT_SET_ENV, LAST_WINS | abi.EDIT_SETUP_ONLY, name, value)


def apply_changes(call: Call, launch: dict[str, Any], new: Any) -> None:
    old = context_of(launch)
    if getattr(new, "container", None):
        raise ValueError("context.container is not supported: use the field `image`")
    edit_variables(call, old.env_vars, new.env_vars, path_entries(launch))
    edit_prefix(call, old.command_prefix, list(new.command_prefix))
    if new.py_executable != old.py_executable:
        text = str(new.py_executable or RuntimeEnvContext().py_executable)
        edit_interpreter(call, launch["interpreter"], text)
    if (script := new.override_worker_entrypoint) and script != old.override_worker_entrypoint:
        call.edit(abi.EDIT_ENTRYPOINT, LAST_WINS, value=os.path.join(launch["cwd"], script))
    for folder in new.java_jars:
        if folder not in old.java_jars:
            call.edit(abi.EDIT_CLASS_PATH, value=os.path.join(launch["cwd"], folder))
