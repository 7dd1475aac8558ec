"""Tries the built plugin with no Ray: python3 test_hello.py build/hello.so"""

import json
import subprocess
import sys
import unittest

PLUGIN = sys.argv.pop() if __name__ == "__main__" and sys.argv[1:] else "build/hello.so"


def check(field: object) -> subprocess.CompletedProcess[str]:
    command = ["rayenv", "plugin", "check", PLUGIN, "--json"]
    command += ["--runtime-env", json.dumps({"hello": field})]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class PluginTest(unittest.TestCase):
    def test_it_keeps_the_rules_and_greets_the_worker(self) -> None:
        result = check({"greeting": "Good day"})
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        variables = json.loads(result.stdout)["launch"]["env"]
        self.assertRegex(variables["HELLO_GREETING"], r"^Good day, worker \w+$")

    def test_a_wrong_value_is_refused(self) -> None:
        self.assertIn("hello.greeting must be a string", check({"greeting": 1}).stdout)


if __name__ == "__main__":
    unittest.main()
