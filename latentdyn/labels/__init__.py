"""Classifying whole series: several views of them, combined by their held-out evidence."""
