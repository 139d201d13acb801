"""Tests of the pure parts. They need no database."""
