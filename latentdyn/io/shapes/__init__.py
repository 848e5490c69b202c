"""Tables of other shapes to one table with a row for each time."""
