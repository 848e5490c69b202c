"""Latent ODEs and SDEs with an encoder, alone or as a correction of the structural model."""
