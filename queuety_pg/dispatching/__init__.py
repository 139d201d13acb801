"""Turning what callers pass into jobs, sending those, and waiting for their results."""
