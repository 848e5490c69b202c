"""Partly known equations: the terms that `...` stands for are found, and the whole is then fitted as if stated."""
