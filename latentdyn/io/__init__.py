"""Files in and out. Nothing here imports torch."""
