"""The parts of the `rayenv` command that need Ray or Python's packages."""
