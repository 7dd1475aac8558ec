"""Prints a text that changes when the files at some URLs do: python url_versions.py LIST NOTES.

LIST has one URL on each line. The folder NOTES keeps each URL's last version, which is used if the
server does not answer. Requests use pip's session, so pip's credentials and certificates apply.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import sys
from typing import Any

TIMEOUT_S = 10


def version_in(reply: Any) -> list[str | None] | None:
    """Returns the HTTP validators that identify the file's version, or None (RFC 9110, 8.8)."""
    headers = reply.headers
    etag = None if headers.get("ETag", "W/").startswith("W/") else headers["ETag"]
    if not etag and "Last-Modified" not in headers:
        return None
    version = [etag, headers.get("Last-Modified"), headers.get("Content-Length")]
    # A validator holds only for the URL that a redirect led to.
    return [*version, hashlib.sha256(reply.url.encode()).hexdigest()] if reply.history else version


def may_change_unseen(reply: Any) -> bool:
    """Returns whether the file has no ETag and may change again in its Last-Modified second."""
    is_recent = reply.headers.get("Date", 0) == reply.headers.get("Last-Modified")
    return bool(is_recent and "ETag" not in reply.headers)


def ask(url: str) -> str:
    command = importlib.import_module("pip._internal.commands").create_command("install")
    options, _ = command.parse_args(["--no-cache-dir", "--no-input"])
    session = command._build_session(options, retries=0, timeout=TIMEOUT_S)
    headers = {"Accept-Encoding": "identity"}
    reply = session.head(url, headers=headers, allow_redirects=True)
    if not reply.ok or not version_in(reply):  # A signed URL refuses HEAD.
        reply = session.get(url, headers=headers, stream=True)
        reply.raise_for_status()
    if version_in(reply) and not may_change_unseen(reply):
        # A redirect's signature differs each time, and must not cause an install for each job.
        return repr([(version_in(reply) or [])[:3], reply.url.partition("?")[0]])
    digest = hashlib.sha256()
    for chunk in session.get(url, headers=headers, stream=True).iter_content(2**20):
        digest.update(chunk)
    return digest.hexdigest()


def version_of(url: str, notes: str) -> str:
    note = os.path.join(notes, hashlib.sha256(url.encode()).hexdigest())
    with contextlib.suppress(Exception):  # The installer reports what is wrong with the URL.
        version = hashlib.sha256(ask(url).encode()).hexdigest()
        with open(draft := f"{note}.{os.getpid()}", "w", encoding="ascii") as file:
            file.write(version)
        os.replace(draft, note)
    with contextlib.suppress(OSError), open(note, encoding="ascii") as file:
        return file.read()
    return "unknown"


if __name__ == "__main__":
    os.makedirs(sys.argv[2], exist_ok=True)
    with open(sys.argv[1], encoding="utf-8") as urls:
        print(*(version_of(url.partition("#")[0], sys.argv[2]) for url in urls.read().splitlines()))
