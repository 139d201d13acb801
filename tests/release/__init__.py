"""Upgrading from the oldest supported release breaks nothing.

The modules here that are not tests run under both releases, so they use only public names.
"""
