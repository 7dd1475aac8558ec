"""The `rayenv` command. Parts that need Ray or Python packages run here; the rest is C++."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from rayenv import _switch


def start(args: list[str]) -> None:
    try:
        import click
        from ray.scripts import scripts
    except ImportError as error:
        sys.exit(f"rayenv: cannot import Ray: {error}\nhint: pip install 'ray[default]'")

    def remember(_context: click.Context, _option: click.Parameter, names: str | None) -> None:
        _switch.only_plugins = names

    scripts.start.params.append(
        click.Option(
            ["--runtime-env-plugins"],
            metavar="NAME,...",
            help="Load only these rayenv plugins.",
            expose_value=False,
            callback=remember,
        )
    )
    scripts.start.epilog = "Example: rayenv start --head --runtime-env-plugins env_vars,pip"
    _switch.switch_on()
    colour = [] if sys.stdout.isatty() else ["--log-color=false"]  # The user's own flag wins.
    scripts.cli(["start", *colour, *args], prog_name="rayenv")


def main() -> None:
    if sys.argv[1:2] == ["start"]:
        start(sys.argv[2:])
    if sys.argv[1:3] == ["plugin", "new"]:
        from rayenv._cli import new_plugin

        return new_plugin.main(sys.argv[3:])
    if sys.argv[1:2] in (["plugins"], ["prepare"], ["cache"], ["doctor"]):
        from rayenv._attach import installed_plugins

        os.environ["_RAYENV_INSTALLED_PLUGINS"] = installed_plugins.describe()
        os.environ["_RAYENV_PYTHON"] = sys.executable
    program = Path(__file__).resolve().parent / "bin" / "rayenv"
    os.execv(program, ["rayenv", *sys.argv[1:]])


if __name__ == "__main__":
    main()
