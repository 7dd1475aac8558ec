"""One actor, or several, on every matching node. docs/daemonsets.md is the manual."""
