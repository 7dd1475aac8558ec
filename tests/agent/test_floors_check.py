"""The lint tier's check of include directions and import cycles."""

import subprocess
import sys

import pytest

from support.common import CHECKOUT, write_files

CLEAN = {
    "agent/floors.txt": "# top first\nhigh\nleft right\n",
    "agent/high/a.cc": '#include "agent/high/a.h"\n#include "agent/left/b.h"\n',
    "python/p/__init__.py": "",
    "python/p/one/a.py": "from p.two import b",
    "python/p/two/b.py": "import os",
}


@pytest.mark.parametrize(
    ("file", "text", "fault"),
    [
        ("agent/left/b.h", "", ""),
        ("agent/left/b.h", '#include "agent/high/a.h"', "not on a floor below left"),
        ("agent/left/b.h", '#include "agent/right/c.h"', "not on a floor below left"),
        ("agent/left/b.h", '#include "../high/a.h"', "not on a floor below left"),
        ("agent/new/c.h", "", "is not listed"),
        ("python/p/two/b.py", "def f():\n    from ..one.a import name", "import cycle"),
        ("python/p/two/c.py", "import p.one.a", "p.two imports p.one"),
    ],
)
def test_only_upward_includes_and_import_cycles_fail_the_check(folder, file, text, fault):
    write_files(folder, CLEAN | {file: text})
    command = [sys.executable, CHECKOUT / "scripts/check_floors.py", folder]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == bool(fault)
    assert fault in result.stderr
