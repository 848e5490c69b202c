"""One training loop and one file format for all estimators."""
