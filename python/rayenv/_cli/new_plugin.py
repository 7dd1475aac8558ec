"""`rayenv plugin new` copies the example plugin under another name."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = "hello"
# Ray reserves the last two names, and CMake reserves the others for its own targets.
RESERVED = {"all", "clean", "help", "install", "package", "test", "plugins", "schemas"}


def taken_names() -> set[str]:
    from ray.runtime_env import RuntimeEnv

    listing = subprocess.run(
        [ROOT / "bin/rayenv", "plugins", "--json"], capture_output=True, text=True, check=False
    )
    plugins = json.loads(listing.stdout)["plugins"] if listing.returncode == 0 else []
    bundled = [plugin for plugin in plugins if plugin["origin"] == "bundled"]
    names = {name for plugin in bundled for name in (plugin["name"], *plugin["fields"])}
    return {*RESERVED, *RuntimeEnv.known_fields, *names}


def write_plugin(folder: Path) -> None:
    name = folder.name
    if not re.fullmatch(r"[a-z]([a-z0-9_]{0,62}[a-z0-9])?", name):
        raise ValueError(
            f"'{name}' cannot name a plugin\n"
            "hint: use lower-case letters, digits and '_', as in my_plugin"
        )
    if name in taken_names():
        raise ValueError(
            f"the name '{name}' is taken by Ray, rayenv or CMake\nhint: choose another name"
        )
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} exists and is not empty\nhint: choose another name")

    def renamed(text: str) -> str:
        return re.sub(
            f"(?i){EXAMPLE}", lambda old: name.upper() if old[0].isupper() else name, text
        )

    folder.mkdir(parents=True, exist_ok=True)
    for file in (ROOT / "share/example").iterdir():
        if file.is_file():
            (folder / renamed(file.name)).write_text(renamed(file.read_text()))


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="rayenv plugin new",
        description="Write a small working plugin, with a test.",
        epilog="Example: rayenv plugin new my_plugin",
    )
    parser.add_argument("name", type=Path, help="the plugin, its field and its new folder")
    folder = parser.parse_args(args).name
    try:
        write_plugin(folder)
    except (ValueError, OSError) as error:
        sys.exit(f"rayenv: {error}")
    print(f"Wrote {folder}. Its README.md says how to build, test and load it.")
