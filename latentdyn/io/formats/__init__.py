"""Each format of file to tables or to a Dataset."""
