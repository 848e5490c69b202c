"""What only models of the formats 1 and 2 need, so that they keep their quantiles. No new fit uses it."""
