"""Keeps all that an app and its handlers do inside the transaction that a test has open."""
