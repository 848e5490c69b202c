"""Which readings a model may see and which it is asked about, in training, validation and prediction."""
