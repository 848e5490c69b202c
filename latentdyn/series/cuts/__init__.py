"""Which readings a model sees and which it is asked about, from panel rows to a batch of tensors."""
