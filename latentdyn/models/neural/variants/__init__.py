"""The kinds of latent model. Each supplies its parts, its samplers and its loss."""
