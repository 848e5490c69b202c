"""The role of each column of a table: a key, a channel or neither."""
