"""Models whose states follow a differential equation that can be written down: stated by the user, or discovered."""
