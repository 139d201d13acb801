"""Errors, records, options, payloads and settings. Nothing here does I/O."""
