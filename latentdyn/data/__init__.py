"""Tables and Datasets to one checked, scaled, ragged form, and back."""
