"""Estimators: labelled data in, labelled results out."""
