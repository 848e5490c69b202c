"""A `LatentdynWarning` is an error in the tests. Here a test names those that its data give rise to.

Where a warning is what is tested, use `pytest.warns`.
"""

import contextlib
import re
import warnings

from latentdyn import LatentdynWarning

CONVERTED = "is converted from"
INTERRUPTED = "interrupted; kept the best model"
NO_SKILL = "forecast no better than"
ONLY_CORRECTIONS = "the latent dynamics only correct"
OUTSIDE_RANGE = "far outside the fitted range"
PATTERNED_RESIDUALS = "follow a pattern"
UNCHECKED_LEAD = "forecasts could be checked only"


@contextlib.contextmanager
def may_warn(*phrases):
    """Let the warnings pass that hold one of these phrases. It decorates a test or a fixture, or opens a block."""
    with warnings.catch_warnings():
        for phrase in phrases:
            warnings.filterwarnings("ignore", f".*{re.escape(phrase)}", LatentdynWarning)
        yield
