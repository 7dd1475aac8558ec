"""Fakes of the profilers, which need a GPU. Each fake puts its options in PROFILED_WITH."""

import sys

SOURCE = """
import json, os, sys
args = sys.argv[1:]
if "--bad=1" in args:
    sys.exit("unknown option --bad")
options = {}
if is_nsys := args[0] == "profile":
    args.pop(0)
while args[0].startswith("-") and (flag := args.pop(0)) != "--":
    name, _, value = flag.partition("=")
    options[name] = value if name.startswith("--") else args.pop(0)
os.environ["PROFILED_WITH"] = json.dumps(options, sort_keys=True)
command = args if is_nsys else [sys.executable, *args]
os.execvp(command[0], command)
"""


def make_profilers(folder):
    folder.mkdir()
    for name in ("nsys", "rocprof-sys-python"):
        (folder / name).write_text(f"#!{sys.executable}" + SOURCE)
        (folder / name).chmod(0o755)
    return folder
