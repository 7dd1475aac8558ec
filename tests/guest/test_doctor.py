"""`rayenv doctor` with real systemd, D-Bus and podman."""

import json

from support.cluster import run
from support.common import INSTALLED
from support.guest import in_guest, only_v2, scope, sh, units

pytestmark = in_guest


def findings(prefix=()):
    # Importing Ray is slow in the guest, and tests/agent/test_commands.py covers the "ray" check.
    env = {"_RAYENV_PYTHON": "/bin/false"}
    env["RAYENV_CACHE_DIR"] = "/srv/cache"  # The guest's HOME is too small for a store.
    options = {"env": env, "commands": INSTALLED / "bin", "prefix": prefix}
    output = run("rayenv", "doctor", "--json", **options).stdout
    return [each for each in json.loads(output)["findings"] if each["check"] != "ray"]


def test_doctor_passes_in_the_guest_and_warns_when_dbus_is_missing():
    sound = findings()
    assert {each["result"] for each in sound} == {"ok"}, sound
    for text in ("systemd answers on D-Bus", "enforced through systemd", "podman 4"):
        assert any(text in each["text"] for each in sound)
    assert units() == []

    sh("mv /run/dbus /run/dbus.away")
    try:
        (bus,) = [each for each in findings() if each["text"].startswith("D-Bus")]
    finally:
        sh("mv /run/dbus.away /run/dbus")
    assert bus["result"] == "warning" and "systemctl start dbus" in bus["fix"]


@only_v2
def test_doctor_warns_of_a_unit_that_a_workers_oom_kill_would_stop():
    found = findings(scope("MemoryMax=1G", flags=["--unit=frail"]))
    (warning,) = [each for each in found if each["result"] != "ok"]
    assert "frail.scope has OOMPolicy=stop" in warning["text"]
    assert warning["result"] == "warning" and "OOMPolicy=continue" in warning["fix"]
