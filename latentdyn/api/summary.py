"""The lines of `summary`."""

import html
import math
from collections.abc import Iterator

from latentdyn.io.text import printable
from latentdyn.models.fields.estimates import Estimates, HasEstimates
from latentdyn.models.fitted import Fitted


def lines(fit: Fitted) -> Iterator[str]:
    """What is served, how it did, and why the other kinds of model were passed over."""
    yield f"served: {fit.model.in_words()}"
    yield from fit.model.details()
    if (equations := fit.model.part(HasEstimates)) is not None:
        yield from _likelihood(fit, equations.estimates())
    if not fit.model.is_solved_directly:  # The user's own equations have no rivals, and are fitted to all rows.
        yield from _figures(fit)
    by_reason: dict[str, list[str]] = {}
    for name, reason in fit.passed_over.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        yield f"passed over {' and '.join(names)}: {reason}"


def as_html(title: str, fit: Fitted) -> str:
    """The same for a notebook. The user's names stay text."""
    text = html.escape("\n".join(map(printable, lines(fit))))
    return f'<div><b>{html.escape(title)}</b><pre style="white-space: pre-wrap">{text}</pre></div>'


def _likelihood(fit: Fitted, estimates: Estimates) -> Iterator[str]:
    """The noise of each channel, and the likelihood of the training readings."""
    schema = fit.model.schema
    for channel, (value, std) in zip(schema.channels, estimates.noise.to_numpy()):
        if channel.errors_are_whole:
            yield f"noise of {channel.name}: its error bars alone"
        elif channel.family == "poisson":
            yield f"noise of {channel.name}: that of Poisson counts"
        elif channel.kind == "on_off":
            yield f"noise of {channel.name}: that of on/off readings"
        else:
            remarks = ["relative"] if channel.explosive or channel.kind == "count" else []
            remarks += ["beside its error bars"] if channel.name in schema.roles.errors else []
            error = f" ± {std:.2g}" if math.isfinite(std) else ""
            yield ", ".join([f"noise of {channel.name}: {value:.3g}{error}", *remarks])
    if estimates.diffusion is not None:
        found = estimates.diffusion[estimates.diffusion["std"] < estimates.diffusion.value]  # The others may be 0.
        for state, (value, std) in zip(found.index, found.to_numpy()):
            yield f"process noise of {state}: {value:.3g} ± {std:.2g} per root unit of time"
    if fit.counted is not None:
        yield (
            f"{fit.counted.readings:,} readings, {estimates.freedom:.3g} parameters in effect, "
            f"log-likelihood {estimates.log_likelihood:.2f}, AIC {estimates.aic:.2f}"
        )


def _figures(fit: Fitted) -> Iterator[str]:
    """The margins over the rivals and the errors, as far as those come from rows that the fit did not see."""
    schema = fit.model.schema
    validation = dict(fit.validation)
    if fit.model.part(HasEstimates) is not None and not schema.plan.periods:
        validation.pop("seasonal naive", None)
    errors = ", ".join(f"{name} {error:.3f}" for name, error in validation.items())
    if not errors:
        yield "too few readings to validate"
    elif not fit.is_held_out:
        yield "it has no held-out figures, because its fit may have seen every row; see backtest()"
    else:
        margins = [
            f"{abs(gain.share):.1%} {'lower' if gain.share >= 0 else 'higher'} (±{gain.error:.1%}) than {name} alone"
            for name, gain in fit.over.items()
        ]
        if margins:
            yield f"its held-out loss is {', and '.join(margins)}"
        lead = schema.spell(min(fit.checked, schema.plan.horizon / schema.plan.unit))
        yield f"held-out error up to {lead} ahead (lower is better): {errors}"
