"""The commands that ask a fitted model something."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import latentdyn as ld
from latentdyn.cli import files, options
from latentdyn.cli.files import Paths
from latentdyn.errors import DataError
from latentdyn.io.text import printable

model_file = click.argument("model")
picture = options.together(
    click.option("--plot", metavar="PNG", help="Also draw the result."),
    click.option("--title", help="The picture's title."),
)
ahead = options.together(
    click.option("--horizon", metavar="H", help="How far ahead. Default: the fitted horizon."),
    click.option("--origin", metavar="TIME", help="Start here, and use no later reading."),
)
spacing = click.option("--every", metavar="H", help="The spacing. Default: about the data's own.")
paths = options.together(
    click.option("-n", "--samples", "n", type=int, help="The number of sampled paths."),
    click.option("--seed", type=int, help="Default: the model's."),
)


def _asking(
    model: str, data: Paths, outputs: list[str | None], flags: dict[str, Any], *others: str | None
) -> tuple[Any, Any, dict[str, Any]]:
    """The fitted model, the data and the remaining flags, once it is sure that the outputs can be written."""
    from latentdyn.io import writing

    writing.check_format(outputs[0] or "none.csv")
    files.check_outputs(outputs, [model, *others, *data])
    for name in filter(None, outputs[1:]):
        if Path(name).suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
            raise DataError(f"cannot tell the format of {name}; end the name in .png, .svg or .pdf")
    reading, settings = options.parted(flags)
    fitted = files.series_model(model, settings.pop("device"))
    return fitted, files.dataset(data, reading, fitted) if data else None, settings


def _write(result: Any, output: str) -> None:
    from latentdyn.io import writing

    writing.write(result, output)


def _draw(path: str | None, draw: Callable[[], Any]) -> None:
    if path:
        import matplotlib

        from latentdyn.io.atomic import replacing

        matplotlib.use("agg")
        with replacing(path) as scratch:
            draw()[0].figure.savefig(scratch, dpi=110)


@click.command()
@model_file
@options.data
@options.output()
@ahead
@spacing
@picture
@options.thresholds("--threshold", "A level to draw as a line")
@options.answers
@options.reading
def forecast(
    model: str, data: Paths, output: str, plot: str | None, title: str | None, threshold: Any, **flags: Any
) -> None:
    """Forecast past the end of each series in DATA."""
    fitted, dataset, settings = _asking(model, data, [output, plot], flags)
    _write(result := fitted.forecast(dataset, **settings), output)
    _draw(plot, lambda: ld.plot.forecast(result, dataset, title=title, threshold=threshold))


@click.command()
@model_file
@options.data
@click.option("--at", required=True, metavar="TABLE", help="A table of series and times.")
@options.output()
@options.answers
@options.reading
def predict(model: str, data: Paths, at: str, output: str, **flags: Any) -> None:
    """Predict at any times: before, inside or after the readings in DATA."""
    fitted, dataset, settings = _asking(model, data, [output], flags, at)
    _write(fitted.predict(dataset, Path(at), **settings), output)


@click.command()
@model_file
@options.times
@click.option("--at", metavar="TABLE", help="In place of --times, a table of times and of the planned inputs.")
@options.by_name("--start", "The states at the first time.")
@options.by_name("--inputs", "The inputs and covariates that do not change.")
@options.output()
@picture
@options.answers
def simulate(
    model: str, times: Any, at: str | None, output: str, plot: str | None, title: str | None, **flags: Any
) -> None:
    """Simulate a run that was never made, from its start and its planned inputs."""
    if (times is None) == (at is None):
        raise click.UsageError("Give either --times, or a table of times with --at.")
    fitted, _, settings = _asking(model, (), [output, plot], flags, at)
    _write(result := fitted.simulate(Path(at) if at else times, **settings), output)
    _draw(plot, lambda: ld.plot.forecast(result, title=title))


@click.command()
@model_file
@options.data
@options.output()
@picture
@options.device
@options.reading
def impute(model: str, data: Paths, output: str, plot: str | None, title: str | None, **flags: Any) -> None:
    """Fill the empty cells of DATA with their medians."""
    fitted, dataset, _ = _asking(model, data, [output, plot], flags)
    _write(filled := fitted.impute(dataset), output)
    _draw(plot, lambda: ld.plot.imputed(filled, dataset, title=title))


@click.command()
@model_file
@click.argument("data", nargs=-1)
@click.option("--at", metavar="TABLE", help="A table of series and times. Default: the times of a forecast.")
@options.output()
@click.option("--horizon", metavar="H", help="Without --at, how far ahead. Default: the fitted horizon.")
@paths
@options.noise
@options.device
@options.reading
def sample(model: str, data: Paths, at: str | None, horizon: str | None, output: str, **flags: Any) -> None:
    """Draw whole paths that go on from DATA, or without DATA new series at the times of --at."""
    if not (data or at):
        raise click.UsageError("Give DATA, or a table of times with --at.")
    fitted, dataset, settings = _asking(model, data, [output], flags, at)
    wanted = Path(at) if at else fitted.forecast(dataset, horizon, quantiles=())
    _write(fitted.sample(dataset, wanted, **settings), output)


@click.command()
@model_file
@options.data
@options.output()
@click.option("--against", type=click.Choice(["past", "others"]), help="What judges a reading. Default: past.")
@click.option("--start", metavar="TIME", help="Score only the readings from here on.")
@options.device
@options.reading
def surprise(model: str, data: Paths, output: str, **flags: Any) -> None:
    """Score each reading of DATA: -log10 of the chance of one so far out."""
    fitted, dataset, settings = _asking(model, data, [output], flags)
    _write(result := fitted.surprise(dataset, **settings), output)
    from latentdyn.api.settings import fitted_model

    for name, scores in result.drop_vars(fitted_model(fitted).schema.roles.events, errors="ignore").items():
        click.echo(printable(f"{name}: {int((scores > 3).sum())} of {int(scores.count())} readings score over 3"))


@click.command()
@model_file
@options.data
@options.thresholds("--above", "The threshold on the way up")
@options.thresholds("--below", "The threshold on the way down")
@options.output("Also write the chance by each time, as .csv or .nc.", required=False)
@ahead
@spacing
@paths
@options.device
@options.reading
def crossing(model: str, data: Paths, output: str | None, **flags: Any) -> None:
    """Give the chance that readings pass a threshold within the horizon."""
    fitted, dataset, settings = _asking(model, data, [output], flags)
    result = fitted.crossing(dataset, **settings)
    for name, chances in result.items():
        last = chances.values[0, ..., -1].ravel()
        for series, chance in zip(result.series.values if "series" in result.dims else [None], last):
            click.echo(printable(f"{name}{'' if series is None else f' in series {series}'}: {chance:.1%}"))
    if output:
        _write(result, output)


@click.command("crossing-time")
@model_file
@options.data
@options.thresholds("--above", "The threshold on the way up")
@options.thresholds("--below", "The threshold on the way down")
@options.output("Also write the times, as .csv or .nc.", required=False)
@ahead
@spacing
@paths
@options.answers
@options.reading
def crossing_time(model: str, data: Paths, output: str | None, **flags: Any) -> None:
    """Give quantiles of the time at which each series first passes a threshold."""
    from latentdyn.io import writing

    fitted, dataset, settings = _asking(model, data, [output], flags)
    table = writing.times_by_series(result := fitted.crossing_time(dataset, **settings))
    click.echo(
        table.map(lambda cell: printable(f"{cell:.6g}" if isinstance(cell, float) else cell)).to_string(index=False)
    )
    if output and Path(output).suffix.lower() == ".csv":
        writing.write_table(table, output)
    elif output:
        _write(result, output)


@click.command()
@model_file
@options.data
@click.option("--period", required=True, metavar="H", help="Such as 1d or 1month.")
@click.option("--how", type=click.Choice(["sum", "mean", "max", "min"]), help="Default: sum.")
@click.option("--start", metavar="TIME", help="Also give the past and current periods from here on.")
@options.output()
@ahead
@options.quantiles
@paths
@options.device
@options.reading
def aggregate(model: str, data: Paths, output: str, **flags: Any) -> None:
    """Give totals, means or extremes per period, with intervals."""
    fitted, dataset, settings = _asking(model, data, [output], flags)
    _write(fitted.aggregate(dataset, **settings), output)


@click.command()
@model_file
@click.argument("data", nargs=-1)
@picture
@click.option("--show", metavar="CHANNEL", help="The channel to draw. Default: all, but of components the first.")
@options.device
@options.reading
def describe(model: str, data: Paths, plot: str | None, title: str | None, show: str | None, **flags: Any) -> None:
    """Say what MODEL has learned; with DATA and --plot, draw its trend and cycles, or the fit of its dynamics."""
    from latentdyn.api.account import is_led_by_components
    from latentdyn.api.settings import fit_of

    if plot and not data:
        raise click.UsageError("--plot needs the DATA to draw.")
    fitted, dataset, _ = _asking(model, data, [None, plot], flags)
    table = fitted.describe()
    click.echo(f"The model is {table.attrs['model']}.")
    for line in table.attrs["details"]:
        click.echo(printable(line))
    for channel, row in table.iterrows():
        click.echo(printable(channel))
        for name, value in row.dropna().items():
            click.echo(printable(f"  {name.replace('_', ' '):13} {_in_words(name, value)}"))
    if is_led_by_components(fit_of(fitted)):
        _draw(plot, lambda: ld.plot.components(fitted.components(dataset), channel=show, title=title))
    else:
        _draw(plot, lambda: ld.plot.fit(fitted, dataset, channels=show, title=title)[0])


def _in_words(name: str, value: Any) -> str:
    if isinstance(value, dict | list):
        items = [f"{cycle} (±{size:g})" for cycle, size in value.items()] if isinstance(value, dict) else value
        return ", ".join(items) or "none"
    return f"{value:z.0%}" if name == "network_gain" else f"{value:.3g}" if isinstance(value, float) else str(value)


COMMANDS = (describe, forecast, predict, simulate, impute, sample, surprise, crossing, crossing_time, aggregate)
