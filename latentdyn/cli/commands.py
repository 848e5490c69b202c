"""The commands that read, fit and backtest: thin uses of `read`, the estimators and `backtest`."""

import itertools
from pathlib import Path
from typing import Any

import click

import latentdyn as ld
from latentdyn.cli import answers, files, options
from latentdyn.cli.files import Paths
from latentdyn.io.text import printable

FURTHER_TRAINING = {"steps", "seed", "checkpoint", "calibrate", "horizon", "thorough"}  # what goes with --from


@click.group(
    commands=answers.COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(ld.__version__, prog_name="latentdyn")
def commands() -> None:
    """Fit, fill and forecast irregularly sampled sensor data. DATA is a file, several files or a folder."""


def _estimator(flags: dict[str, Any], reading: dict[str, Any]) -> Any:
    kind = ld.LatentSDE if flags.pop("model", "ode") == "sde" else ld.LatentODE
    if unknown := set(flags) - set(kind().get_params()):
        raise click.UsageError(f"--{unknown.pop()} does not apply to --model sde.")
    return kind(**flags, events=reading.get("events"))


@commands.command()
@options.data
@options.reading
def inspect(data: Paths, **flags: Any) -> None:
    """Show how DATA is read, and what is dropped and why."""
    from latentdyn.io.report import report

    click.echo(report(files.tidy(data, options.parted(flags)[0])))


@commands.command()
@options.data
@options.output()
@options.reading
def convert(data: Paths, output: str, **flags: Any) -> None:
    """Write DATA as a tidy table or as netCDF."""
    from latentdyn.io import writing

    writing.check_format(output)
    files.check_outputs([output], [*data])
    writing.write(files.dataset(data, options.parted(flags)[0]), output)


@commands.command()
@options.data
@options.output("The model file to write.")
@options.model
@options.device
@click.option("--checkpoint", metavar="FILE", help="Keep the fit's state here; the same command then resumes it.")
@click.option("--from", "start", metavar="MODEL", help="Train this fitted model further, on DATA.")
@options.reading
def fit(data: Paths, output: str, start: str | None, device: str, **flags: Any) -> int:
    """Fit a model to DATA. Ctrl-C saves the best model so far, beside the output if that exists already."""
    reading, settings = options.parted(flags)
    files.check_outputs([output, settings.get("checkpoint")], [*data, start])
    if start and (fixed := set(settings) - FURTHER_TRAINING):
        raise click.UsageError(f"--{fixed.pop()} is settled by the model given with --from.")
    earlier = files.series_model(start, "cpu") if start else None
    unfitted = [files.dataset(data, reading, earlier)]  # It is read before torch loads, to refuse a bad file at once.
    from latentdyn.api.settings import fitted_model
    from latentdyn.training import distributed

    with distributed.joined(device) as own_device:
        model = earlier.set_params(**settings, warm_start=True) if earlier else _estimator(settings, reading)
        model.set_params(device=own_device).fit(unfitted.pop())  # It is handed over, so that a rank can drop the rest.
        output = _unused(output) if model.interrupted_ else output
        model.set_params(warm_start=False).save(output)
        if distributed.rank() == 0:
            click.echo(printable(f"{output}: {fitted_model(model).schema.describe()}"), err=True)
            click.echo("\n".join(map(printable, model.summary().splitlines())))
    return 130 if model.interrupted_ else 0


def _unused(output: str) -> str:
    """The `output` if nothing is there, or else a free name beside it, because what is there may be a better model."""
    path = Path(output)
    others = (path.with_stem(f"{path.stem}.interrupted{number or ''}") for number in itertools.count())
    return str(next(candidate for candidate in itertools.chain([path], others) if not candidate.exists()))


@commands.command()
@options.data
@options.output("Also write the scores by lead time, as .csv or .nc.", required=False)
@click.option("--origins", type=int, help="Forecast origins per series.")
@click.option("--outages", is_flag=True, help="Score the filling of one channel's outage from the others.")
@click.option("--from", "start", metavar="MODEL", help="Score this fitted model on all of DATA, without fitting.")
@options.model
@options.device
@options.reading
def backtest(
    data: Paths, output: str | None, origins: int | None, outages: bool, start: str | None, **flags: Any
) -> None:
    """Fit on part of DATA and score forecasts of the rest, beside simple rivals."""
    from latentdyn.io import writing

    files.check_outputs([output], [*data, start])
    writing.check_format(output or "none.csv")
    reading, settings = options.parted(flags)
    if start and (fixed := set(settings) - {"device"}):
        raise click.UsageError(f"--{fixed.pop()} is settled by the model given with --from.")
    fitted = files.series_model(start, settings["device"]) if start else None
    dataset = files.dataset(data, reading, fitted)
    scores = ld.backtest(
        fitted or _estimator(settings, reading), dataset, origins=origins, refit=not start, outages=outages
    )
    from latentdyn.evaluation.scores import report

    click.echo(report(scores))
    if output and Path(output).suffix.lower() == ".csv":
        writing.write_table(scores.to_dataframe().reset_index(), output)
    elif output:
        writing.write(scores, output)
