"""The latent models at work: from a panel of series to batches, fits and predictions."""
