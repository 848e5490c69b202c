"""Limits on the distributions of readings. The likelihoods in NumPy and those in torch share them."""

import math

LEAST_DEGREES = 2.1  # of freedom of a Student-t; it keeps the variance finite
FIRST_LOG_DEGREES = math.log(5.0)  # beyond those, where a fit starts
MOST_LOG_DEGREES = 5.0  # At about 150 degrees of freedom the noise is Gaussian.
LOG_RATE_RANGE = (-30, 20)  # about the usual log rate of counts; beyond it a rate is zero or overflows
