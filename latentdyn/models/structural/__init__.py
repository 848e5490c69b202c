"""The structural model: drift, trend and cycles in state-space form. It imports no torch."""

from latentdyn.models.structural import blend as blend  # The codec must know it, to open older files.
