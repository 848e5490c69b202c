"""What the CF conventions say that the variables of a Dataset mean."""
