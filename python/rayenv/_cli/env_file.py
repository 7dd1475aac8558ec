"""Reads a runtime_env from a file, with the parsers that `ray job submit` uses."""

from __future__ import annotations

import contextlib
import json
from typing import Any

import yaml

MAX_DEPTH = 32
MAX_VALUES = 100_000
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"


class EnvFileError(Exception):
    """The message quotes nothing from the file, which may hold secrets."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def check_size(root: yaml.Node) -> None:
    """YAML aliases can expand a short file without limit, so call this before building values."""
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise EnvFileError(node.start_mark.line + 1, TOO_DEEP)
        if (count := count + 1) > MAX_VALUES:
            raise EnvFileError(node.start_mark.line + 1, f"there are more than {MAX_VALUES} values")
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            pending += [(value, depth + 1) for _, value in node.value]


def compose(content: bytes) -> yaml.Node | None:
    documents = list(yaml.compose_all(content, yaml.SafeLoader))
    while documents and documents[-1].tag == "tag:yaml.org,2002:null":
        documents.pop()
    if len(documents) > 1:
        line = documents[1].start_mark.line + 1
        raise EnvFileError(line, "a second document begins\nhint: remove the '---'")
    return documents[0] if documents else None


def describe(error: yaml.MarkedYAMLError, content: bytes) -> EnvFileError:
    mark, cause = error.problem_mark, "not valid YAML: "
    if mark and isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError):
        cause += f"unexpected character in column {mark.column + 1}: "
    cause += str(error.problem)
    if b"\t" in content or "\N{NO-BREAK SPACE}".encode() in content:
        cause += "\nhint: use plain spaces in place of tabs and no-break spaces"
    return EnvFileError(mark.line + 1 if mark else 1, cause)


def parse_yaml(content: bytes) -> Any:
    try:
        if (root := compose(content)) is None:
            return None
        check_size(root)
        return yaml.constructor.SafeConstructor().construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise describe(error, content) from None
    except yaml.reader.ReaderError as error:
        cause = f"the file is not text at position {error.position}: {error.reason}"
        raise EnvFileError(1, f"{cause}\nhint: save the file as UTF-8") from None
    except RecursionError:
        raise EnvFileError(1, TOO_DEEP) from None
    except (ValueError, KeyError, AttributeError):
        cause = "not valid YAML: a value does not fit its type, such as a date that does not exist"
        raise EnvFileError(1, f"{cause}\nhint: put text in quotes, with no !!tag") from None


def parse_env(content: bytes) -> dict[str, Any]:
    # Ray accepts JSON and YAML. JSON is tried first, since PyYAML refuses some JSON, such as tabs.
    try:
        env = json.loads(content)
    except (ValueError, RecursionError):
        env = parse_yaml(content)
    if not isinstance(env, dict) or not env:
        hint = "hint: write a field, such as 'pip: [requests==2.32.3]'"
        raise EnvFileError(1, f"the file must hold a runtime_env's fields\n{hint}")
    return env


def line_of(content: bytes, field: str) -> int:
    """Returns the line on which a top-level field starts, or 1 if the line is not known."""
    with contextlib.suppress(yaml.YAMLError, RecursionError):
        if root := compose(content):
            lines = {str(key.value): key.start_mark.line + 1 for key, _ in root.value}
            return int(lines.get(field, 1))
    return 1
