"""Keeps all that `drain()` and its handlers do inside the transaction that a test has open."""
