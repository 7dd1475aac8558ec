"""The constants of <rayenv/plugin.h>, read from that header, and named without "RAYENV_"."""

import re
import types
from pathlib import Path

HEADER = (Path(__file__).resolve().parents[1] / "include/rayenv/plugin.h").read_text("utf-8")
NUMBERS = {name: int(value) for name, value in re.findall(r"#define RAYENV_(\w+) (\d+)", HEADER)}
TEXTS = dict(re.findall(r'#define RAYENV_(\w+) "(.*?)"', HEADER))

abi = types.SimpleNamespace(**NUMBERS, **TEXTS)
