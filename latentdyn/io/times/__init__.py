"""The time of each row: which columns hold it, how it is spelled, and in which zone."""
