"""The commands: thin uses of `read`, the estimators and `backtest`."""

from pathlib import Path
from typing import Any

import click

import latentdyn as ld
from latentdyn.cli import options
from latentdyn.errors import DataError
from latentdyn.io.atomic import check_writable, replacing
from latentdyn.io.text import printable

Paths = tuple[str, ...]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(ld.__version__, prog_name="latentdyn")
def commands() -> None:
    """Fit, fill and forecast irregularly sampled sensor data. DATA is a file, several files or a folder."""


def _tidy(data: Paths, reading: dict[str, Any], habits: dict[str, Any] | None = None) -> Any:
    from latentdyn.io.reading import tidy

    return tidy(data[0] if len(data) == 1 else list(data), reading, habits or {})


def _dataset(data: Paths, reading: dict[str, Any], model: Any = None) -> Any:
    return _tidy(data, reading, model._habits if model else None).with_options()


def _check_outputs(outputs: list[str | None], inputs: list[str | None]) -> None:
    """Before any work is done. Files inside an input folder count as inputs."""
    taken = [Path(name) for name in inputs if name]
    taken += [inner for path in taken if path.is_dir() for inner in path.iterdir()]
    for name in filter(None, outputs):
        check_writable(name, taken)
        taken.append(Path(name))


def _estimator(flags: dict[str, Any], reading: dict[str, Any]) -> Any:
    kind = ld.LatentSDE if flags.pop("model", "ode") == "sde" else ld.LatentODE
    if unknown := set(flags) - set(kind().get_params()):
        raise click.UsageError(f"--{unknown.pop()} does not apply to --model sde.")
    return kind(**flags, events=reading.get("events"))


def _series_model(path: str, device: str) -> Any:
    model = ld.load(path, device=device)
    if not hasattr(model, "forecast"):
        raise DataError(f"{path} holds a {type(model).__name__}, which does not forecast; use it from Python")
    return model


@commands.command()
@options.data
@options.reading
def inspect(data: Paths, **flags: Any) -> None:
    """Show how DATA is read, and what is dropped and why."""
    from latentdyn.io.report import report

    click.echo(report(_tidy(data, options.parted(flags)[0])))


@commands.command()
@options.data
@options.output()
@options.reading
def convert(data: Paths, output: str, **flags: Any) -> None:
    """Write DATA as a tidy table or as netCDF."""
    from latentdyn.io import writing

    writing.check_format(output)
    _check_outputs([output], [*data])
    writing.write(_dataset(data, options.parted(flags)[0]), output)


@commands.command()
@options.data
@options.output("The model file to write.")
@options.model
@options.device
@click.option("--checkpoint", metavar="FILE", help="Keep the fit's state here; the same command then resumes it.")
@click.option("--from", "start", metavar="MODEL", help="Train this fitted model further, on DATA.")
@options.reading
def fit(data: Paths, output: str, start: str | None, device: str, **flags: Any) -> int:
    """Fit a model to DATA. Ctrl-C saves the best model so far."""
    reading, settings = options.parted(flags)
    _check_outputs([output, settings.get("checkpoint")], [*data, start])
    if start and (fixed := set(settings) - {"steps", "seed", "checkpoint", "calibrate"}):
        raise click.UsageError(f"--{fixed.pop()} is settled by the model given with --from.")
    earlier = _series_model(start, "cpu") if start else None
    unfitted = [_dataset(data, reading, earlier)]  # read before torch loads, so that a bad file is refused at once
    from latentdyn.training import distributed

    with distributed.joined(device) as own_device:
        model = earlier.set_params(**settings, warm_start=True) if earlier else _estimator(settings, reading)
        model.set_params(device=own_device).fit(unfitted.pop())  # handed over, so that a rank can drop the rest
        model.set_params(warm_start=False).save(output)
        if distributed.rank() == 0:
            click.echo(printable(f"{output}: {model._schema.describe()}"), err=True)
            click.echo(printable(model.summary()))
    return 130 if model.interrupted_ else 0


@commands.command()
@click.argument("model")
@options.data
@options.output()
@click.option("--horizon", metavar="H", help="How far ahead. Default: the fitted horizon.")
@click.option("--origin", metavar="TIME", help="Start here, and use no later reading.")
@click.option("--every", metavar="H", help="The spacing. Default: about the data's own.")
@click.option("--plot", metavar="PNG", help="Also draw the forecast.")
@options.answers
@options.reading
def forecast(model: str, data: Paths, output: str, plot: str | None, device: str, **flags: Any) -> None:
    """Forecast past the end of each series in DATA."""
    from latentdyn.io import writing

    writing.check_format(output)
    _check_outputs([output, plot], [model, *data])
    if plot and Path(plot).suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise DataError(f"cannot tell the format of {plot}; end the name in .png, .svg or .pdf")
    (reading, settings), fitted = options.parted(flags), _series_model(model, device)
    dataset = _dataset(data, reading, fitted)
    result = fitted.forecast(dataset, **settings)
    writing.write(result, output)
    if plot:
        import matplotlib

        matplotlib.use("agg")
        with replacing(plot) as scratch:
            figure: Any = ld.plot.forecast(result, dataset)[0].figure
            figure.savefig(scratch, dpi=110)


@commands.command()
@click.argument("model")
@options.data
@click.option("--at", required=True, metavar="TABLE", help="A table of series and times.")
@options.output()
@options.answers
@options.reading
def predict(model: str, data: Paths, at: str, output: str, device: str, **flags: Any) -> None:
    """Predict at any times: before, inside or after the readings in DATA."""
    from latentdyn.io import writing

    writing.check_format(output)
    _check_outputs([output], [model, at, *data])
    (reading, settings), fitted = options.parted(flags), _series_model(model, device)
    writing.write(fitted.predict(_dataset(data, reading, fitted), Path(at), **settings), output)


@commands.command()
@options.data
@options.output("Also write the scores by lead time, as .csv or .nc.", required=False)
@click.option("--origins", type=int, help="Forecast origins per series.")
@options.model
@options.device
@options.reading
def backtest(data: Paths, output: str | None, origins: int | None, **flags: Any) -> None:
    """Fit on part of DATA and score forecasts of the rest, beside simple rivals."""
    from latentdyn.io import writing

    _check_outputs([output], [*data])
    writing.check_format(output or "none.csv")
    reading, settings = options.parted(flags)
    dataset = _dataset(data, reading)
    scores = ld.backtest(_estimator(settings, reading), dataset, origins=origins)
    from latentdyn.evaluation.scores import report

    click.echo(report(scores))
    if output and Path(output).suffix.lower() == ".csv":
        writing.write_table(scores.to_dataframe().reset_index(), output)
    elif output:
        writing.write(scores, output)
