"""The user's own equations, fitted directly: every path is a solution of them, and no encoder is needed."""
