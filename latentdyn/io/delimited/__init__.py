"""Delimited text to the tables in it."""
