"""The model file: its container, the one codec, and the migrations from earlier formats."""
