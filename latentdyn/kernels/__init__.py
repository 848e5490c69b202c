"""Compiled float32 CPU versions of the two loops that dominate training.

Each has a plain torch twin that defines it, runs everywhere else, and is what the tests compare it with.
"""
