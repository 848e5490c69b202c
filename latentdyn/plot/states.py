"""Pictures of a model's states: their paths, the field that moves them, and its fixed points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy import spatial

from latentdyn.api.operating_points import held_field
from latentdyn.api.runs import Path, Runs
from latentdyn.api.series import inquiry_of
from latentdyn.errors import DataError
from latentdyn.models.equilibria import Equilibrium, HeldField
from latentdyn.models.fields.estimates import HasEstimates
from latentdyn.models.protocols import HasStates
from latentdyn.plot import labels

Array = np.ndarray
MOST_DRAWN_PATHS = 30  # in one panel
MOST_IN_LEGEND = 6  # names of series
MOST_PANELS = 6  # for conditions that give different fields
FEWEST_POINTS = 300  # at which a path is drawn, so that it looks smooth
LAST_ROWS = 500  # of a long series, that its path covers
ARROWS = 18  # along each side
ISOLATED_REACH = 2.0  # in widths of the paths' range, from its middle; an isolated equilibrium is drawn so far out
LINE_REACH = 0.6  # the same for one of a line of equilibria
EQUILIBRIUM_MARKERS = {  # by kind of fixed point, its marker and how that is filled
    "stable": ("o", "full"),
    "unstable": ("o", "none"),
    "saddle": ("o", "left"),
    "centre": ("D", "none"),
    "neutral": ("s", "none"),
}


class Condition(NamedTuple):
    """Some `runs` that have one `field`, and what they have in common, in words."""

    runs: list[int]
    field: HeldField
    label: str


class Plane(NamedTuple):
    """The states `centre` (states,) + point @ `axes` (2, states), with the `names` of those axes."""

    centre: Array
    axes: Array
    names: list[str]

    def of(self, states: Array) -> Array:
        """Where some states (points, states) fall in the plane (points, 2)."""
        return (states - self.centre) @ self.axes.T


@dataclass(frozen=True, eq=False)
class Portrait:
    """The `runs`, the path of each, and the conditions under which they were made."""

    runs: Runs
    paths: dict[int, Path]
    conditions: list[Condition]

    @classmethod
    def of(cls, model: Any, data: Any, series: Any) -> "Portrait":
        """Runs whose conditions differ, but give the same field along the paths, count as of one condition."""
        runs = Runs.of(inquiry_of(model, data), series, MOST_DRAWN_PATHS)
        paths = runs.paths(FEWEST_POINTS, LAST_ROWS)
        served = runs.inquiry.model
        states = np.vstack([path.states for path in paths.values()])
        probes = _probes(states)
        driving = served.schema.roles.inputs + served.schema.roles.static
        held = runs.conditions[[name for name in runs.conditions if name in driving]]
        groups: list[tuple[list[int], HeldField]] = []
        for run in runs.chosen:
            field = held_field(served, held.loc[run].dropna().to_dict())
            same = (own for own, other in groups if np.allclose(other.rates(probes), field.rates(probes), 1e-9, 0))
            if (members := next(same, None)) is None:
                groups.append(([run], field))
            else:
                members.append(run)
        conditions = []
        for members, field in groups:
            shared = held.loc[members].nunique() == 1
            telling = held.columns[shared & ((held.nunique() > 1) | (len(groups) == 1))][: labels.MOST_CONDITIONS]
            conditions.append(Condition(members, field, labels.of_conditions(held.loc[members[0], telling])))
        return cls(runs, paths, conditions)

    @property
    def names(self) -> list[Any]:
        """Those of the states."""
        return list(self.runs.inquiry.model.state_names)

    @property
    def states(self) -> Array:
        """The points (points, states) of all paths."""
        return np.vstack([path.states for path in self.paths.values()])

    def colour(self, run: int) -> str:
        return f"C{self.runs.chosen.tolist().index(run)}"

    def remarks(self) -> list[str]:
        """What the picture of a field leaves out."""
        field = self.conditions[0].field
        probes = _probes(self.states)
        model = field.model
        runs = self.runs
        later = HeldField(model, field.time + math.e * model.schema.time_scale * model.schema.plan.gap, field.drive)
        means = dict(zip(model.schema.drive_names, field.drive))
        changing = {name: means[name] for name in runs.changing_inputs if name in means and not runs.is_dose(name)}
        remarks = [f"field at the mean of {labels.of_conditions(changing)}"] if changing else []
        if not np.allclose(later.rates(probes), field.rates(probes), 1e-9, 0):
            remarks.append("field at the first time")
        if (equations := model.part(HasEstimates)) is not None and equations.estimates().parameters_vary:
            remarks.append("field of a typical run, whose rates differ from each one's own")
        return remarks + labels.left_out(len(runs.chosen), runs.available, "runs")

    def fixed_points(self, condition: Condition, places: Sequence[int]) -> list[Equilibrium]:
        """Those that lie near the paths in the states at some `places`. Of a line of them, those beside the paths."""
        states = self.states[:, places]
        middle = (states.min(0) + states.max(0)) / 2
        width = np.ptp(states, axis=0) + 1e-300
        return [
            point
            for point in condition.field.equilibria
            if (np.abs(point.state[places] - middle) / width).max()
            < (ISOLATED_REACH if point.is_isolated else LINE_REACH)
        ]

    def readings(self, places: Sequence[int]) -> dict[int, Array]:
        """By run, the readings (rows, places) of the states at some `places`; none unless channels read them all."""
        model = self.runs.inquiry.model
        equations = model.part(HasStates)
        read = {} if equations is None else {state: channel for channel, state in equations.read_states().items()}
        if model.schema.network or set(places) - set(read):
            return {}
        columns = [self.runs.records.numbers(model.schema.channels[read[place]].name) for place in places]
        return {run: np.column_stack(columns)[self.runs.records.series == run] for run in self.runs.chosen}


def _probes(states: Array) -> Array:
    """Some of the states (points, states), at which two fields are compared."""
    return states[:: 1 + len(states) // 50]


def kind_of(point: Equilibrium) -> str:
    """A key of `EQUILIBRIUM_MARKERS`. Paths circle a centre, and the linear terms say nothing of a neutral point."""
    if point.attracts:
        return "stable"
    if point.repels:
        return "saddle" if point.eigenvalues[-1].real < 0 else "unstable"
    return "centre" if point.eigenvalues[0].imag else "neutral"


def latent(model: Any, data: Any, *, series: Any = None, axes: Axes | None = None) -> Axes:
    """Latent paths over the vector field, in the plane where the paths vary most.

    With two states the plane is the states' own. A dot marks the start of each path. The rest is as in `phase`.
    """
    portrait = Portrait.of(model, data, series)
    states = portrait.states
    names = [labels.as_text(name) for name in portrait.names]
    if len(names) < 2:
        raise DataError("a picture of latent paths needs at least two states; see plot.phase")
    plane = Plane(np.zeros(2), np.eye(2), names)
    if len(names) > 2:
        directions = np.linalg.eigh(np.cov(states.T))[1][:, :-3:-1].T
        plane = Plane(states.mean(0), directions, ["first principal component", "second principal component"])
    panels = _draw_plane(portrait, plane, plane.of(states), axes, [])
    return _with_legends(panels)


def phase(
    model: Any, data: Any, *, states: Sequence[Any] | None = None, series: Any = None, axes: Axes | None = None
) -> Axes:
    """The field of two `states`, by default the first, with the fitted paths, the readings and the fixed points.

    Other states are held at their means. A lone state is drawn against its rate of change. A dose is a dotted jump.
    Runs whose conditions give different fields get a panel for each, and the first is returned. With over six such
    fields, or with `axes` to draw on, only the paths are drawn. `series` names the runs, by default the first 30.
    """
    portrait = Portrait.of(model, data, series)
    names = portrait.names
    chosen = list(states or names[:2])
    if set(chosen) - set(names) or len(set(chosen)) != min(len(names), 2):
        raise DataError(f"states must be two of {names}, got {chosen}")
    if len(names) == 1:
        return _with_legends([_draw_rates(portrait, axes or _new_panels(1)[0])])
    places = [names.index(name) for name in chosen]
    centre = np.where(np.isin(np.arange(len(names)), places), 0, portrait.states.mean(0))
    plane = Plane(centre, np.eye(len(names))[places], [labels.as_text(name) for name in chosen])
    with_fields = portrait.conditions if _has_room(portrait, axes) else []
    points = [portrait.fixed_points(condition, places) for condition in with_fields]
    shown = plane.of(np.vstack([portrait.states, *(point.state for own in points for point in own)]))
    panels = _draw_plane(portrait, plane, shown, axes, ["other states at their means"] if len(names) > 2 else [])
    for panel, own in zip(panels, points):
        _draw_fixed_points(panel, own, [plane.of(point.state) for point in own])
    for run, readings in portrait.readings(places).items():
        place = next((k for k, condition in enumerate(with_fields) if run in condition.runs), 0)
        colour, label = (portrait.colour(run), "") if len(portrait.paths) > 1 else ("0.2", "readings")
        panels[place].plot(*readings.T, ".", markersize=4, color=colour, label=label)
    return _with_legends(panels)


def _has_room(portrait: Portrait, axes: Axes | None) -> bool:
    """Whether each field can have a panel."""
    return len(portrait.conditions) <= (MOST_PANELS if axes is None else 1)


def _new_panels(count: int) -> list[Axes]:
    columns = count if count <= 3 else math.ceil(count / 2)
    lines = math.ceil(count / columns)
    figure = plt.figure(figsize=(6, 4) if count == 1 else (3.6 * columns, 3.3 * lines), layout="constrained")
    first = figure.add_subplot(lines, columns, 1)
    return [first, *(figure.add_subplot(lines, columns, k + 1, sharex=first, sharey=first) for k in range(1, count))]


def _draw_plane(portrait: Portrait, plane: Plane, shown: Array, axes: Axes | None, remarks: list[str]) -> list[Axes]:
    """A panel for each condition, with its field around the points `shown` (points, 2) and its paths."""
    if not _has_room(portrait, axes):
        panel = axes or _new_panels(1)[0]
        _draw_paths(panel, portrait, portrait.runs.chosen.tolist(), plane)
        left_out = labels.left_out(len(portrait.paths), portrait.runs.available, "runs")
        _name(panel, plane.names, [f"no field is drawn, because the runs have {len(portrait.conditions)}", *left_out])
        return [panel]
    panels = [axes] if axes else _new_panels(len(portrait.conditions))
    remarks = remarks + portrait.remarks()
    margin = 0.08 * np.ptp(shown, axis=0) + 1e-12
    grid = np.reshape(np.meshgrid(*np.linspace(shown.min(0) - margin, shown.max(0) + margin, ARROWS).T), (2, -1))
    for panel, condition in zip(panels, portrait.conditions):
        derivatives = condition.field.rates(plane.centre + grid.T @ plane.axes) @ plane.axes.T
        derivatives /= np.linalg.norm(derivatives / margin, axis=1, keepdims=True) + 1e-300
        panel.quiver(*grid, *derivatives.T, color="0.75", angles="xy", scale_units="xy", scale=1.6, width=0.003)
        _draw_paths(panel, portrait, condition.runs, plane)
        _name(panel, plane.names, [condition.label, *remarks])
    return panels


def _draw_paths(panel: Axes, portrait: Portrait, runs: list[int], plane: Plane) -> None:
    """The jump of a dose is dotted. Where a legend would be too long, each path has its name beside it."""
    paths = {run: plane.of(portrait.paths[run].states) for run in runs}
    for run, path in paths.items():
        jumps = portrait.paths[run].jumps
        colour = portrait.colour(run)
        name = _name_of(portrait, run)
        with_gaps = np.insert(path, jumps + 1, np.nan, axis=0)
        (line,) = panel.plot(*with_gaps.T, color=colour, linewidth=1, marker="o", markevery=[0], markersize=4)
        for jump in jumps:
            panel.plot(*path[jump : jump + 2].T, ":", color=colour, linewidth=1)
        if len(runs) <= MOST_IN_LEGEND:
            line.set_label(name)
        else:
            others = np.vstack([paths[other] for other in runs if other != run])
            _annotate(panel, name, _farthest_from(others, path), colour)


def _farthest_from(others: Array, path: Array) -> Array:
    """The point of a path (points, 2) that has the most room beside some `others` (points, 2)."""
    size = np.ptp(np.vstack([others, path]), axis=0) + 1e-300
    return path[spatial.KDTree(others / size).query(path / size)[0].argmax()]


def _annotate(panel: Axes, text: str, place: Any, colour: str) -> None:
    panel.annotate(text, place, (3, 3), textcoords="offset points", color=colour, fontsize="x-small")


def _name_of(portrait: Portrait, run: int) -> str:
    return (
        labels.of_runs(portrait.runs)[run]
        if len(portrait.paths) <= MOST_IN_LEGEND
        else labels.as_text(portrait.runs.name(run))
    )


def _draw_rates(portrait: Portrait, panel: Axes) -> Axes:
    """The rate of a lone state, with a curve for each condition. It is heavy where a run has been."""
    points = [portrait.fixed_points(condition, [0]) for condition in portrait.conditions]
    shown = np.append(portrait.states, [point.state for own in points for point in own])
    line = np.linspace(shown.min() - 0.1 * np.ptp(shown), shown.max() + 0.1 * np.ptp(shown), 200)[:, None]
    panel.axhline(0, color="0.75", linewidth=1)
    for number, condition in enumerate(portrait.conditions):
        runs = labels.as_text(", ".join(map(portrait.runs.name, condition.runs[:3])))
        runs += ", ..." if len(condition.runs) > 3 else ""
        label = f"{runs}: {condition.label}" if 1 < len(portrait.conditions) <= MOST_IN_LEGEND else ""
        panel.plot(line, condition.field.rates(line), color=f"C{number}", linewidth=1, label=label)
        for run in condition.runs:
            states = portrait.paths[run].states
            reached = np.linspace(states.min(0), states.max(0), 100)
            panel.plot(reached, condition.field.rates(reached), color=f"C{number}", linewidth=3)
        if len(portrait.conditions) > MOST_IN_LEGEND:
            rates = condition.field.rates(reached)[:, 0]
            fastest = np.abs(rates).argmax()
            _annotate(panel, condition.label, (reached[fastest, 0], rates[fastest]), f"C{number}")
    panel.plot([], [], color="0.3", linewidth=3, label="where the runs have been")
    every = [point for own in points for point in own]
    _draw_fixed_points(panel, every, [np.append(point.state, 0) for point in every])
    name = labels.as_text(portrait.names[0])
    only = portrait.conditions[0].label if len(points) == 1 else ""
    _name(panel, [name, f"d {name}/dt"], [only, *portrait.remarks()])
    return panel


def _draw_fixed_points(panel: Axes, points: Sequence[Equilibrium], places: Sequence[Array]) -> None:
    for kind, (marker, fill) in EQUILIBRIUM_MARKERS.items():
        if own := [place for point, place in zip(points, places) if kind_of(point) == kind]:
            style: dict[str, Any] = {"marker": marker, "fillstyle": fill, "linestyle": "none", "color": "black"}
            panel.plot(*np.transpose(own), label=kind, zorder=4, **style)


def _name(panel: Axes, names: Sequence[str], remarks: Sequence[str]) -> None:
    panel.set(xlabel=names[0], ylabel=names[1])
    panel.set_title("\n".join(filter(None, remarks)), loc="left", fontsize="small")


def _with_legends(panels: Sequence[Axes]) -> Axes:
    """The first of the panels, once each has its legend."""
    for panel in panels:
        if panel.get_legend_handles_labels()[0]:
            panel.legend(fontsize="small")
    return panels[0]


def remainder(model: Any, data: Any, *, axes: Any = None) -> np.ndarray:
    """What the network adds to the derivative of each state (a row) against each state (a column), at the readings.

    Inputs and covariates are held at their means. `axes` is an array (states, states) to draw on.
    """
    latent = model.latent(data).latent
    names = [labels.as_text(name) for name in latent.state.values]
    added = model.remainder_(0.0, latent.values)
    if axes is None:
        figure = plt.figure(figsize=(1 + 2.8 * len(names), 0.5 + 2.4 * len(names)), layout="constrained")
        axes = figure.subplots(len(names), len(names), sharex="col", sharey="row", squeeze=False)
    for (row, column), panel in np.ndenumerate(axes):
        panel.plot(latent.values[column], added[row], ".", markersize=3)
        panel.set(xlabel=names[column], ylabel=f"added to d {names[row]}/dt")
        panel.locator_params(nbins=4)
        panel.label_outer()
    return axes
