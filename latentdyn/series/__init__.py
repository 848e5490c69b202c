"""The series models: from a frozen specification and records to a fitted model, and from that to answers."""
