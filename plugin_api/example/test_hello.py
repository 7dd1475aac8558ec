"""Tries the built plugin with no Ray: python3 test_hello.py build/hello.so"""

import json
import subprocess
import sys
import unittest

PLUGIN = sys.argv.pop() if __name__ == "__main__" and sys.argv[1:] else "build/hello.so"

GOOD = {"greeting": "Good day"}
VARIABLES = {"HELLO_GREETING": r"^Good day, worker \w+$"}
BAD = {"greeting": 1}
ERROR = "hello.greeting must be a string"


def check(field: object) -> subprocess.CompletedProcess[str]:
    command = ["rayenv", "plugin", "check", PLUGIN, "--json"]
    command += ["--runtime-env", json.dumps({"hello": field})]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class PluginTest(unittest.TestCase):
    def test_it_keeps_the_rules_and_sets_the_variables(self) -> None:
        result = check(GOOD)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        for name, pattern in VARIABLES.items():
            self.assertRegex(json.loads(result.stdout)["launch"]["env"][name], pattern)

    def test_a_wrong_value_is_refused(self) -> None:
        self.assertIn(ERROR, check(BAD).stdout)


if __name__ == "__main__":
    unittest.main()
