"""The other models of Chen et al. 2018: the ODE-Net classifier and continuous normalizing flows."""
