"""The lines of `summary`."""

import math
from collections.abc import Iterator

from latentdyn.models.fitted import Fitted


def lines(fit: Fitted) -> Iterator[str]:
    """What is served, how it did, and why the other kinds of model were passed over."""
    yield f"served: {fit.model.in_words()}"
    yield from fit.model.details()
    yield from _figures(fit)
    by_reason: dict[str, list[str]] = {}
    for name, reason in fit.passed_over.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        yield f"passed over {' and '.join(names)}: {reason}"


def _figures(fit: Fitted) -> Iterator[str]:
    """The margins over the rivals and the errors, as far as those come from rows that the fit did not see."""
    schema = fit.model.schema
    errors = ", ".join(f"{name} {error:.3f}" for name, error in fit.validation.items())
    if not errors:
        yield "too few readings to validate"
    elif math.isinf(fit.checked):
        yield f"error of the fitted equations one reading ahead (lower is better): {errors}"
    elif not fit.is_held_out:
        yield "it has no held-out figures, because its fit may have seen every row; see backtest()"
    else:
        margins = [
            f"{abs(gain.share):.1%} {'lower' if gain.share >= 0 else 'higher'} (±{gain.error:.1%}) than {name}"
            for name, gain in fit.over.items()
        ]
        if margins:
            yield f"its held-out loss is {', and '.join(margins)}"
        lead = schema.spell(min(fit.checked, schema.plan.horizon / schema.plan.unit))
        yield f"held-out error up to {lead} ahead (lower is better): {errors}"
