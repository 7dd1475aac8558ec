"""Reports what an installer added to this Python: python describe_install.py SCRATCH.

It reads SCRATCH/question.json and SCRATCH/records.json, the packages from before the install, and
writes SCRATCH/answer.json. InstallReport in installs/install_inputs.h explains its fields.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import sysconfig
from typing import Any
from urllib.parse import unquote, urlsplit

from make_virtualenv import records_in

PACKAGES = sysconfig.get_path("purelib")


def read_text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
    return ""


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def bare_url(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}{unquote(parts.path)}"


class Package:
    def __init__(self, record: str) -> None:
        self.record, self.folder = record, f"{PACKAGES}/{record}"
        name, _, self.version = record.rpartition(".")[0].partition("-")
        self.name = normal_name(name)
        self.origin = json.loads(read_text(f"{self.folder}/direct_url.json") or "{}")
        url = urlsplit(self.origin.get("url", ""))
        is_local = url.scheme == "file" and "vcs_info" not in self.origin
        self.path = unquote(url.path) if is_local else ""
        self.is_project = "dir_info" in self.origin
        self.is_editable = bool(self.origin.get("dir_info", {}).get("editable"))

    def requirements(self) -> set[str]:
        names = re.findall(r"(?m)^Requires-Dist: *([\w.-]+)", read_text(f"{self.folder}/METADATA"))
        return set(map(normal_name, names))

    def is_pinned(self, pins: set[str], hashed_urls: set[str]) -> bool:
        if not self.record.endswith(".dist-info") or self.is_editable:
            return False
        if vcs := self.origin.get("vcs_info"):
            return bool(vcs.get("requested_revision") == vcs.get("commit_id"))
        if self.origin:
            return bool(self.path) or bare_url(self.origin["url"]) in hashed_urls
        return self.name in pins


def find_pins(lines: list[dict[str, Any]]) -> tuple[set[str], bool]:
    """Returns the names that are pinned for this Python, and whether every requirement is."""
    try:
        from packaging.requirements import Requirement
    except ImportError:  # Ray needs packaging, so this install cannot run a worker either.
        return set(), False
    wanted, pins, locations_are_fixed = set(), set(), True
    for line in lines:
        try:
            requirement = Requirement(f"any ; {line['marker']}" if line["marker"] else "any")
            if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
                continue
            if line["location"]:
                locations_are_fixed = locations_are_fixed and line["is_fixed"]
                pins.add(line["name"])
                continue
            specifiers = Requirement(line["text"]).specifier
        except ValueError:  # The installer accepts syntax that packaging does not.
            return set(), False
        if any(each.operator.startswith("==") and "*" not in each.version for each in specifiers):
            pins.add(line["name"])
        if not line["only_constrains"]:
            wanted.add(line["name"])
    return pins, locations_are_fixed and wanted <= pins


def needed_by(roots: list[str], packages: list[Package]) -> set[str]:
    names, by_name = set(roots), {package.name: package for package in packages}
    while left := [by_name.pop(name) for name in names & by_name.keys()]:
        names.update(*(package.requirements() for package in left))
    return names


def drop_url_query(record: str) -> None:
    """Removes the query, which may be a signature, from the URL that the installer recorded."""
    path = f"{PACKAGES}/{record}/direct_url.json"
    if "?" in (text := read_text(path)):
        with open(path, "w", encoding="utf-8") as file:
            file.write(re.sub(r'("url": *"[^"?]*)\?[^"]*', r"\1", text))


def describe(question: dict[str, Any], before: dict[str, list[int]]) -> dict[str, Any]:
    now = records_in(PACKAGES)
    for record in now:
        drop_url_query(record)
    new = [Package(record) for record in sorted(now) if now[record] != before.get(record)]
    if question["only_pips"]:
        new = [each for each in new if read_text(f"{each.folder}/INSTALLER").strip() == "pip"]
    pins, lines_are_pinned = find_pins(question["lines"])
    hashed = {bare_url(line["location"]) for line in question["lines"] if line["is_fixed"]}
    tools = needed_by(question["tools"], new)
    # An editable package, or a package from an old installer, has no file list to copy it by.
    is_movable = all(each.record.endswith(".dist-info") and not each.is_editable for each in new)
    # With --target or --prefix, the packages are in a folder that the store does not keep.
    may_be_elsewhere = bool(question["lines"]) and not new
    all_are_pinned = all(each.is_pinned(pins, hashed) or each.name in tools for each in new)
    return {
        "packages_dir": os.path.relpath(PACKAGES, sys.prefix),
        "records": [each.record for each in new],
        "file_prefixes": [f"{p.name}-{p.version if p.name in pins else ''}" for p in new],
        "lines_are_pinned": lines_are_pinned and is_movable,
        "all_are_pinned": all_are_pinned and not may_be_elsewhere,
        "has_builds": any(p.is_project or os.path.exists(f"{p.folder}/uv_build.json") for p in new),
        "projects": [each.path for each in new if each.is_project and not each.is_editable],
        "editables": [each.path for each in new if each.is_editable],
        "files": [each.path for each in new if each.path and not each.is_project],
    }


def main(scratch: str) -> None:
    question = json.loads(read_text(f"{scratch}/question.json"))
    answer = describe(question, json.loads(read_text(f"{scratch}/records.json") or "{}"))
    with open(f"{scratch}/answer.json", "w", encoding="utf-8") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main(sys.argv[1])
