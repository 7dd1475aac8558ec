"""Unpacks zip and tar archives for the agent, whose socket is stdin.

Each request is a frame (see agent/ipc/socket.h) with the archive, the folder, and "strip" or
"whole", with NUL between them. The answer is a frame of JSON, with either an `error` or a `notice`
for the driver, which may be empty. Like Ray's agent, the script uses zipfile and tarfile. It
follows the rules of Ray's agent, except that links which stay inside the folder are kept.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
import sys
import zipfile
from collections.abc import Callable
from typing import IO

MOST_MEMBERS = 2_000_000
LARGEST_BYTES = 128 * 2**30
CHUNK_BYTES = 2**20
MAC_EXTRAS = "__MACOSX"
UTF8_FLAG = 0x800
WINDOWS = 0  # In a zip member's create_system.


class UnpackError(Exception):
    """An error whose message is shown to the user as it is."""


def past_limit(what: str) -> UnpackError:
    hint = "keep large data out of the archive, and read it from storage"
    return UnpackError(f"{what}, which is the limit\nhint: {hint}")


class Tree:
    """The folder being filled. Links are made last, so that no write follows a link."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.folders = {root}
        self.links: dict[str, str] = {}
        self.left_out: list[str] = []
        self.members = self.size = 0
        os.makedirs(root, exist_ok=True)

    def count(self, size: int) -> None:
        self.members, self.size = self.members + 1, self.size + size
        if self.members > MOST_MEMBERS:
            raise past_limit(f"it has more than {MOST_MEMBERS} members")
        if self.size > LARGEST_BYTES:
            raise past_limit(f"the archive unpacks to more than {LARGEST_BYTES >> 30}GiB")

    def path_of(self, name: str) -> str | None:
        """Returns a member's path, or None for the root and for a name outside the root."""
        relative = os.path.normpath(name)
        if name.startswith("/") or relative.partition("/")[0] == "..":
            self.left_out += [name] if name.strip("/") else []
            return None
        return None if relative == "." else os.path.join(self.root, relative)

    def add_folder(self, path: str) -> None:
        if path not in self.folders:
            os.makedirs(path, exist_ok=True)
            self.folders.add(path)

    def make_room(self, path: str) -> None:
        """Removes any earlier member at `path`, since the last member with a name wins."""
        self.add_folder(os.path.dirname(path))
        self.links.pop(path, None)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def add_file(self, path: str, source: IO[bytes], mode: int) -> None:
        self.make_room(path)
        with source, open(path, "wb") as target:
            shutil.copyfileobj(source, target, CHUNK_BYTES)
            if mode & 0o777:
                os.fchmod(target.fileno(), mode & 0o777 | stat.S_IRUSR)

    def add_link(self, path: str, target: str) -> None:
        self.add_folder(os.path.dirname(path))
        self.links[path] = target

    def strip(self, top: str) -> None:
        """Makes the folder `top` the root, and deletes everything beside that folder."""
        old_root = os.path.join(self.root, top)
        os.rename(old_root, aside := f"{self.root}.top")
        shutil.rmtree(self.root)
        os.rename(aside, self.root)
        inside = (path for path in self.links if path.startswith(old_root + "/"))
        self.links = {self.root + path[len(old_root) :]: self.links[path] for path in inside}

    def make_links(self) -> None:
        # A link is skipped if a folder or a file has its name, since Ray leaves links out.
        links = {path: to for path, to in self.links.items() if not os.path.lexists(path) and to}
        for path, target in links.items():
            os.symlink(target, path)
        inside = os.path.realpath(self.root) + "/"
        # The root is renamed later, so a link must not depend on its name or place.
        leaving = [
            path
            for path, target in links.items()
            if os.path.relpath(os.path.join(os.path.dirname(path), target), self.root).partition(
                "/"
            )[0]
            == ".."
            or os.path.isabs(target)
            or not (os.path.realpath(path) + "/").startswith(inside)
        ]
        for path in leaving:
            os.unlink(path)
            self.left_out.append(os.path.relpath(path, self.root))


def single_top_folder(names: list[str]) -> str | None:
    """Returns the folder that holds all the names, if any. A folder's name must end in '/'."""
    tops = {name.partition("/")[0] for name in names}
    is_single = len(tops) == 1 and all("/" in name for name in names)
    return tops.pop() if is_single and not tops & {"", ".", ".."} else None


def zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & UTF8_FLAG:  # `zip` on macOS writes UTF-8 and does not say so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/") if member.create_system == WINDOWS else name


def unpack_zip(archive: str, tree: Tree) -> str | None:
    """Returns the single top-level folder, if there is one."""
    with zipfile.ZipFile(archive) as opened:
        members = [(zip_name(member), member) for member in opened.infolist()]
        for _, member in members:
            tree.count(member.file_size)
        for name, member in members:
            mode = member.external_attr >> 16
            if (path := tree.path_of(name)) is None:
                continue
            if name.endswith("/"):
                tree.add_folder(path)
            elif stat.S_ISLNK(mode):
                tree.add_link(path, os.fsdecode(opened.read(member)))
            else:
                tree.add_file(path, opened.open(member), mode)
    return single_top_folder([name for name, _ in members if not name.startswith(MAC_EXTRAS + "/")])


def read_to_checksum(stream: IO[bytes]) -> None:
    """A compressed tar's checksum follows its last member. Ray ignores whatever else follows."""
    try:
        while stream.read(CHUNK_BYTES):
            pass
    except (OSError, EOFError) as error:
        if "CRC check failed" in str(error):
            raise UnpackError(
                "not a whole zip or tar archive: its gzip checksum is wrong"
            ) from None


def unpack_tar(archive: str, tree: Tree) -> str | None:
    """Returns the single top-level folder, if there is one."""
    import tarfile

    names = []
    with tarfile.open(archive) as opened:
        for member in opened:
            tree.count(member.size)
            if (name := os.path.normpath(member.name)) != ".":
                names.append(name + "/" * member.isdir())
            if (path := tree.path_of(member.name)) is None:
                continue
            if member.isdir():
                tree.add_folder(path)
            elif member.issym():
                tree.add_link(path, member.linkname)
            elif member.islnk():
                original = tree.path_of(member.linkname)
                if original and original != path and os.path.isfile(original):
                    tree.add_file(path, open(original, "rb"), member.mode)  # noqa: SIM115
            elif member.isfile() and (source := opened.extractfile(member)):
                tree.add_file(path, source, member.mode)
        read_to_checksum(opened.fileobj)  # type: ignore[arg-type]
    return single_top_folder(names)


def unpacker_for(archive: str) -> Callable[[str, Tree], str | None]:
    with open(archive, "rb") as file:
        if file.read(4) in (b"PK\3\4", b"PK\5\6"):
            return unpack_zip
    import tarfile

    # A zip may start with other bytes, as a zipapp does, and a tar may end with a zip.
    return unpack_tar if tarfile.is_tarfile(archive) else unpack_zip


def unpack(archive: str, folder: str, strip_top: bool) -> str:
    """Returns the notice for the driver."""
    tree = Tree(folder)
    top = unpacker_for(archive)(archive, tree)
    if strip_top and top:
        tree.strip(top)
    tree.make_links()
    if not tree.left_out:
        return ""
    more = f" and {len(tree.left_out) - 1} more" if len(tree.left_out) > 1 else ""
    return f"left out of the archive, for leading outside its folder: {tree.left_out[0]!r}{more}"


def main(archive: str, folder: str, mode: str) -> dict[str, str]:
    try:
        return {"notice": unpack(archive, folder, mode == "strip")}
    except UnpackError as error:
        return {"error": str(error)}
    except Exception as error:  # Each compression format raises its own exception types.
        if getattr(error, "errno", None):
            return {"error": f"cannot unpack it: {error}"}
        return {"error": f"not a whole zip or tar archive: {error}"}


def serve() -> None:
    while size := sys.stdin.buffer.read(4):
        request = sys.stdin.buffer.read(int.from_bytes(size, sys.byteorder))
        answer = json.dumps(main(*os.fsdecode(request).split("\0"))).encode()
        os.write(0, len(answer).to_bytes(4, sys.byteorder) + answer)


if __name__ == "__main__":
    serve()
