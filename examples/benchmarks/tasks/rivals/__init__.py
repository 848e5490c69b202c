"""What a careful user would try instead. Each method takes a `Task` and gives a table that it can score."""
