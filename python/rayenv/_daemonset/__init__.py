"""Keeps one or more actors on every matching node. docs/daemonsets.md is the manual."""
