"""Converts an env to the form that Ray's driver would send: python _cli/prepare.py SCRATCH FILE.

The script reads SCRATCH/env, which is a copy of the user's FILE, and writes SCRATCH/answer.json.
"""

from __future__ import annotations

import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(os.path.realpath(__file__))]

import ray
from ray._private import ray_constants
from ray._private.runtime_env import packaging
from ray.runtime_env import RuntimeEnv

from rayenv._cli.env_file import EnvFileError, line_of, parse_env


class FieldError(Exception):
    def __init__(self, field: str, cause: object) -> None:
        super().__init__(f"{field}: {cause}")
        self.field = field


def is_local(value: object) -> bool:
    return isinstance(value, str) and bool(value) and "://" not in value


def find(field: str, name: str, folder: Path) -> Path:
    """Looks for `name` in the current folder, as `ray job submit` does, and then in `folder`."""
    for path in (Path(name), folder / name):
        if path.exists():
            return path.resolve()
    cause = f"'{name}' does not exist in the current folder or in {folder}"
    if name.startswith("~") or "$" in name:
        cause += "\nhint: Ray expands neither ~ nor variables in this path, so write it in full"
    raise FieldError(field, cause)


def check_fields(env: dict[str, Any]) -> None:
    """Checks one field at a time, since Ray's errors do not always name the field."""
    for field, value in env.items():
        try:
            RuntimeEnv(**{field: value}).serialize()
        except Exception as error:
            hint = "\nhint: put numbers, dates and words such as true, in quotes"
            raise FieldError(field, f"{error}{hint if field == 'env_vars' else ''}") from None


def pack(project: Path, excludes: list[str], scratch: Path) -> str:
    """Zips the files that Ray would upload from the project, and returns the archive's URI."""
    archive = scratch / "working_dir.zip"
    defaults: list[str] = getattr(ray_constants, "get_runtime_env_default_excludes", list)()
    use_gitignore = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") != "1"
    packaging.create_package(
        str(project), archive, use_gitignore, include_parent_dir=True, excludes=defaults + excludes
    )
    return f"file://{archive}"


def as_sent(env: dict[str, Any], scratch: Path, folder: Path) -> dict[str, Any]:
    env = {field: value for field, value in env.items() if value is not None}
    for field in ("pip", "uv", "conda"):
        value = env.get(field)
        if is_local(value) and (field != "conda" or str(value).endswith((".yml", ".yaml"))):
            env[field] = str(find(field, str(value), folder))
        elif isinstance(value, dict) and is_local(value.get("packages")):
            value["packages"] = str(find(field, value["packages"], folder))
    if is_local(env.get("working_dir")):
        env["working_dir"] = str(find("working_dir", env["working_dir"], folder))
    if isinstance(modules := env.get("py_modules"), list):
        env["py_modules"] = [
            str(find("py_modules", name, folder)) if is_local(name) else name for name in modules
        ]
    check_fields(env)
    env = dict(json.loads(RuntimeEnv(**env).serialize()))
    if is_local(name := env.get("working_dir", "")):
        is_folder = os.path.isdir(name)
        excludes = env.get("excludes") or []
        env["working_dir"] = pack(Path(name), excludes, scratch) if is_folder else f"file://{name}"
    # A local folder or file needs no preparing, except for a wheel, which has dependencies.
    env["py_modules"] = [
        f"file://{name}" if is_local(name) else name
        for name in env.get("py_modules", [])
        if not is_local(name) or name.endswith(".whl")
    ] or None
    return env


def main(scratch: Path, file: Path) -> None:
    answer: dict[str, Any] = {
        "python_version": platform.python_version(),
        "ray_version": ray.__version__,
        "ray_fields": sorted(RuntimeEnv.known_fields),
    }
    written: dict[str, Any] = {}
    content = (scratch / "env").read_bytes()
    try:
        written = parse_env(content)
        answer["env"] = as_sent(written, scratch, file.absolute().parent)
    except EnvFileError as error:
        answer["error"] = f"{file}:{error.line}: {error}"
    except Exception as error:
        line = f":{line_of(content, error.field)}" if isinstance(error, FieldError) else ""
        answer["error"] = f"{file}{line}: {error}"
        # The caller redacts these variables' values, and the URLs in `text`, from the error.
        variables = written.get("env_vars")
        items = variables.items() if isinstance(variables, dict) else ()
        answer["variables"] = {str(name): str(value) for name, value in items}
        answer["text"] = json.dumps(written, default=str, skipkeys=True)
    (scratch / "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
