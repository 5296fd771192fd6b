"""Limits that settings, commands and pages must agree on."""

MOST_WORKERS = 256
