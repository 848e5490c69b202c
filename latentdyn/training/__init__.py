"""One loop that trains networks, with its checkpoints, threads and ranks."""
