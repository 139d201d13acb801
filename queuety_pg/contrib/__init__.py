"""Integrations, each of which needs its own extra."""
