"""Runs a Python plugin that was written for Ray's agent."""
