"""Flags, which are the keywords of `read` and of the estimators."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def _names(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()] or None


def _by_channel(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> str | dict[str, str] | None:
    """One word for all channels, or NAME=WORD pairs."""
    items = _names(context, option, texts)
    if not items or (
        len(items) == 1
        and "=" not in items[0]
        and option.name in ("likelihood", "link", "kinds", "threshold", "above", "below")
    ):
        return items[0] if items else None
    if not all("=" in item for item in items):
        raise click.BadParameter("give NAME=VALUE pairs, separated by commas.")
    return dict(item.rsplit("=", 1) for item in items)


def _numbers(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[float] | None:
    try:
        return [float(item) for item in _names(context, option, texts) or ()] or None
    except ValueError as error:
        raise click.BadParameter("give numbers separated by commas.") from error


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _levels(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    """As `_by_channel`, with numbers as numbers."""
    limits = _by_channel(context, option, texts)
    return (
        {name: _number_or_name(text) for name, text in limits.items()}
        if isinstance(limits, dict)
        else limits and _number_or_name(limits)
    )


def _times(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[float | str] | None:
    return [_number_or_name(text) for text in _names(context, option, texts) or ()] or None


def _bounds(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    pairs = dict(_by_channel(context, option, texts) or {})  # type: ignore[arg-type]
    return {
        name: tuple(_number_or_name(end) if end else None for end in span.split(":")) for name, span in pairs.items()
    } or None


def _equations(_context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    try:
        return None if path is None else Path(path).read_text("utf-8-sig")
    except UnicodeError as error:
        raise click.BadParameter(f"{path} is not UTF-8 text; save it as that.") from error


def _listing(
    flag: str, text: str, callback: Callable[..., Any] = _names, metavar: str = "A,B"
) -> Callable[[Command], Command]:
    return click.option(flag, multiple=True, callback=callback, metavar=metavar, help=text)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Several options as one."""

    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


READING_FLAGS = (
    "time",
    "series",
    "channel",
    "value",
    "time_format",
    "timezone",
    "missing",
    "decimal",
    "events",
    "header",
    "encoding",
    "names",
    "table",
    "transpose",
    "first_time",
    "interval",
)
reading = together(
    click.option("--time", metavar="COLUMN", help="The time column, or several joined by commas."),
    click.option("--series", metavar="COLUMN", help="The column that tells series apart; none; or columns."),
    click.option("--channel", metavar="COLUMN", help="In a long table, the column of channel names."),
    click.option("--value", metavar="COLUMN", help="In a long table, the column of readings."),
    click.option("--time-format", help="Such as %d/%m/%Y; or dmy, mdy, ymd, epoch, epoch_ms, excel, number."),
    click.option("--timezone", metavar="ZONE", help="The zone of times without an offset, such as Europe/Rome."),
    _listing("--missing", "Values that mean no reading: -999, NAME=-999 for one channel, or none.", metavar="VALUES"),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--header", type=int, metavar="LINE", help="The number of the line of column names; 0 if there is none."
    ),
    click.option("--encoding", help="The encoding of a text file, such as cp1252 or shift_jis."),
    _listing("--names", "A name for each column of a text file."),
    click.option("--table", metavar="N", help="Of several tables or sheets, the number or the title of one."),
    click.option("--transpose/--no-transpose", default=None, help="Time runs along a row. Default: as the file shows."),
    click.option("--first-time", metavar="TIME", help="The time of the first row, in a table without times."),
    click.option("--interval", metavar="STEP", help="The time between its rows: 10min, or a number."),
    _listing("--events", "Columns that mark events; or a name, if every row is an event."),
)
model = together(
    click.option("--horizon", metavar="H", help="How far ahead forecasts should be good: 24h, or a number."),
    _listing("--targets", "Channels to model. Default: every numeric column without another role."),
    _listing("--counts", "Channels of counts."),
    _listing("--angles", "Channels that wrap round, in degrees."),
    _listing("--inputs", "Columns that drive the system, held until their next value."),
    _listing("--impulses", "Columns of doses."),
    _listing("--static", "Covariates with one value per series."),
    _listing("--errors", "Columns of error bars, by channel.", _by_channel, "A=A_ERR"),
    click.option("--exposure", metavar="COLUMN", help="The exposure of the counts."),
    _listing("--observed", "When events were watched for.", metavar="START,END"),
    _listing("--periods", "Known cycles. Default: day, week and year, for dates.", metavar="P,Q"),
    _listing("--likelihood", "student, gaussian, error_bars, poisson or negative_binomial.", _by_channel, "[A=]NAME"),
    _listing("--link", "identity or log.", _by_channel, "[A=]NAME"),
    _listing("--kinds", "continuous, bounded, mostly_zero, on_off, total, count or angle.", _by_channel, "[A=]NAME"),
    _listing("--bounds", "What channels cannot pass. Leave an open side empty.", _bounds, "A=LOW:HIGH"),
    _listing("--below", "Lower limits of detection: a number or a column.", _levels, "A=LIMIT"),
    _listing("--above", "Upper limits, likewise.", _levels, "A=LIMIT"),
    click.option("--equations", "dynamics", metavar="FILE", callback=_equations, help="Your own equations, as text."),
    click.option("--discover", is_flag=True, default=None, help="Insist on a sparse law."),
    click.option("--time-unit", metavar="H", help="The unit of time of the equations, such as 1d. Default: 1s."),
    _listing("--observes", "The state or expression that each channel reads.", _by_channel, "A=STATE"),
    _listing("--increments", "Channels that are changes since the previous row."),
    _listing("--varies", "Parameters that differ between series."),
    _listing("--positive", "Parameters and states that cannot be negative."),
    click.option("--remainder", is_flag=True, default=None, help="Let a network learn what the equations lack."),
    click.option("--network", is_flag=True, default=None, help="The series are stations that inform each other."),
    click.option("--thorough", is_flag=True, default=None, help="Train many times longer."),
    click.option("--background/--no-background", default=None, help="Default: as validation decides."),
    click.option("--calibrate/--no-calibrate", default=None, help="Scale intervals on held-out rows. Default: yes."),
    click.option("--model", type=click.Choice(["ode", "sde"]), help="Default: ode."),
    click.option("--encoder", type=click.Choice(["ode-rnn", "neural-ode-rnn", "rnn"]), help="Default: ode-rnn."),
    click.option("--objective", type=click.Choice(["anchored", "elbo"]), help="Default: anchored."),
    click.option("--latent-size", type=int, help="Size of the latent state."),
    click.option("--members", type=int, help="Models in the ensemble."),
    click.option("--steps", type=int, help="Training steps per member."),
    click.option("--seed", type=int, help="Default: 0."),
    click.option("--dtype", type=click.Choice(["float32", "float64"]), help="Default: float32."),
)
device = click.option("--device", default="cpu", help="Such as cpu or cuda.")
quantiles = _listing("--quantiles", "Levels to report. Default: 0.05,0.25,0.5,0.75,0.95.", _numbers, "Q,R")
noise = click.option("--noise/--no-noise", default=True, help="--no-noise describes the signal, not a new reading.")
answers = together(quantiles, noise, device)
data = click.argument("data", nargs=-1, required=True)
times = _listing("--times", "Numbers, or dates such as 2024-03-01T12:00.", _times, "T,U")


def by_name(flag: str, text: str) -> Callable[[Command], Command]:
    """An option that takes a number or a category for each of some names."""
    return _listing(flag, text, _levels, "A=VALUE")


def thresholds(flag: str, text: str) -> Callable[[Command], Command]:
    """An option that takes one number for all channels, or one for each named channel."""
    return _listing(flag, f"{text}, for all channels or by name.", _levels, "[A=]LEVEL")


def output(text: str = "A .csv or .nc file.", required: bool = True) -> Callable[[Command], Command]:
    return click.option("-o", "--output", required=required, metavar="FILE", help=text)


def parted(flags: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The flags that were given: those for reading, and the rest."""
    given = {name: value for name, value in flags.items() if value is not None}
    if given.pop("discover", False) and given.setdefault("dynamics", "discover") != "discover":
        raise click.UsageError("--discover finds the equations, so it does not go with --equations.")
    for_reading = {name: given.pop(name) for name in READING_FLAGS if name in given}
    return for_reading, given
