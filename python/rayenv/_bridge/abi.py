"""The constants of <rayenv/plugin.h>, read from that header, and named without "RAYENV_"."""

import re
import types
from pathlib import Path

# The build copies the header to this name, since some images are made without any *.h file.
HEADER = Path(__file__).with_name("abi.txt").read_text("utf-8")
NUMBERS = {name: int(value) for name, value in re.findall(r"#define RAYENV_(\w+) (\d+)", HEADER)}
TEXTS = dict(re.findall(r'#define RAYENV_(\w+) "(.*?)"', HEADER))

abi = types.SimpleNamespace(**NUMBERS, **TEXTS)
