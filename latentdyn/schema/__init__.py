"""What a fit takes from its data before any model: roles, kinds of reading and scales."""
