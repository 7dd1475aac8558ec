"""The exception that rayenv raises while a node starts."""


class StartError(RuntimeError):
    """A node cannot start with rayenv. The message says why, and what to do."""

    __module__ = "rayenv"
