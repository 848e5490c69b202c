"""The background process: drift, trend and cycles per channel, in state-space form."""
