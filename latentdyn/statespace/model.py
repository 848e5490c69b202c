"""A linear Gaussian state-space model, what it is given and asked, and how its state moves through time.

    state(t') = A(t, t') state(t) + process noise
    reading   = loading[row] @ state(t) + reading noise

A stationary model has A = exp(F (t' - t)), and the process noise that keeps its prior covariance as it is. The filter
therefore tracks only the excess of the covariance over that prior, which A turns and shrinks. A time-varying model
lists its transitions step by step, and has the prior covariance 0.
"""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import inner_vectorised, vectorised

Array = np.ndarray


class StateSpace(NamedTuple):
    """Make one with `stationary` or `time_varying`.

    Attributes:
        loading: (rows, size) what each kind of reading sees of the state.
        prior: (size, size) the stationary covariance, and `loaded_prior` (rows, size) is `loading @ prior`.
        generators: (blocks, 2, 2) the blocks of F. Each moves size / (2 blocks) pairs of states, and pair p is made of
            the states p and p + size / 2.
        transitions: (steps, size, size) of a time-varying model, whose times count the steps. Each step also adds its
            `shifts` (steps, size) and process noise with the covariance `disturbances` (steps, size, size).
        jumping: (rows, size) the share of a sudden jump in each kind of reading that each state takes.
        outlier: The standard deviations beyond which a lone reading counts for less.
    """

    loading: Array
    prior: Array
    loaded_prior: Array
    generators: Array
    transitions: Array
    shifts: Array
    disturbances: Array
    jumping: Array
    outlier: float

    @classmethod
    def stationary(
        cls, generators: Array, prior: Array, loading: Array, jumping: Array, outlier: float
    ) -> "StateSpace":
        """A model in continuous time. Each block of F is diagonal, or has complex or equal eigenvalues."""
        no_steps = np.empty((0, *prior.shape))
        return cls(loading, prior, loading @ prior, generators, no_steps, no_steps[:, 0], no_steps, jumping, outlier)

    @classmethod
    def time_varying(cls, transitions: Array, shifts: Array, disturbances: Array, loading: Array) -> "StateSpace":
        """A model whose state is 0 at the time 0. A step with the transition 0 starts a new series."""
        loading, *steps = (np.array(part, float, order="C") for part in (loading, transitions, shifts, disturbances))
        prior = np.zeros(transitions.shape[1:])
        nothing = np.zeros_like(loading)
        return cls(loading, prior, nothing, np.empty((0, 2, 2)), steps[0], steps[1], steps[2], nothing, math.inf)


class Readings(NamedTuple):
    """Independent sequences end to end, each in order of time. Sequence s is `edges[s] : edges[s + 1]`.

    The other fields are (readings,): the `row` of the loading, and the variance of the `noise`. Where `censoring` is
    -1 or +1, the reading is known only to lie below or above its `value`.
    """

    edges: Array
    time: Array
    row: Array
    value: Array
    noise: Array
    censoring: Array

    @classmethod
    def of(
        cls,
        time: Array,
        row: Array,
        value: Array,
        noise: Array,
        censoring: Array | None = None,
        edges: Array | None = None,
    ) -> "Readings":
        """Readings in the types that the compiled code takes; by default one sequence, without censoring."""
        edges = np.array([0, len(time)]) if edges is None else edges
        censoring = np.zeros(len(time)) if censoring is None else censoring
        whole = (np.array(part, np.int64) for part in (edges, row))
        real = (np.array(part, float) for part in (time, value, noise, censoring))
        return cls(next(whole), next(real), next(whole), *real)


class Targets(NamedTuple):
    """Noise-free values to be estimated. Each field is (targets,).

    A target knows the readings of its `sequence` before the number `known`, which counts from the start of all
    sequences. Where it is `smoothed` it knows the later ones too, and lies between readings `known - 1` and `known`.
    """

    sequence: Array
    time: Array
    row: Array
    known: Array
    smoothed: Array


class Transition(NamedTuple):
    """A transition of the state: its `entries` (4, pairs), the `gap` (1,) that they are for, and a `scratch` matrix."""

    entries: Array
    gap: Array
    scratch: Array

    @classmethod
    def workspace(cls, model: StateSpace) -> "Transition":
        """A workspace that holds no transition yet."""
        return cls(np.empty((4, len(model.prior) // 2)), np.full(1, -1.0), np.empty_like(model.prior))


@vectorised
def prepare(generators: Array, gap: float, step: Transition) -> None:
    """Write exp(F gap) to the `step`, unless it is there already."""
    if abs(gap - step.gap[0]) <= 1e-10:
        return
    step.gap[0], width = gap, step.entries.shape[1] // len(generators)
    for block in range(len(generators)):
        first = generators[block, 0, 0]
        second = generators[block, 1, 1]
        upper = generators[block, 0, 1]
        lower = generators[block, 1, 0]
        if upper == 0 and lower == 0:
            first = math.exp(first * gap)
            second = math.exp(second * gap)
        else:
            tilt = (first - second) / 2
            shrink = math.exp((first + second) / 2 * gap)
            frequency = math.sqrt(max(-tilt * tilt - upper * lower, 0.0))
            even = shrink
            odd = shrink * gap
            if frequency * gap > 1e-7:
                even = shrink * math.cos(frequency * gap)
                odd = shrink * math.sin(frequency * gap) / frequency
            first = even + odd * tilt
            upper = odd * upper
            lower = odd * lower
            second = even - odd * tilt
        for pair in range(block * width, (block + 1) * width):
            step.entries[0, pair] = first
            step.entries[1, pair] = upper
            step.entries[2, pair] = lower
            step.entries[3, pair] = second


@inner_vectorised
def turn_vector(entries: Array, transposed: int, vector: Array) -> None:
    """vector ← A vector for the transition in `entries`, or Aᵀ vector if `transposed` is 1."""
    pairs = entries.shape[1]
    for pair in range(pairs):
        first = vector[pair]
        second = vector[pairs + pair]
        vector[pair] = entries[0, pair] * first + entries[1 + transposed, pair] * second
        vector[pairs + pair] = entries[2 - transposed, pair] * first + entries[3, pair] * second


@inner_vectorised
def _turn_matrix(entries: Array, transposed: int, matrix: Array) -> None:
    """matrix ← A matrix Aᵀ, as in `turn_vector`."""
    pairs = np.uint64(entries.shape[1])  # Unsigned indices need no test for wrapping round, so the loop vectorises.
    a = entries[0]
    b = entries[1 + transposed]
    c = entries[2 - transposed]
    d = entries[3]
    for i in range(pairs):
        top = matrix[i]
        bottom = matrix[pairs + i]
        ai = a[i]
        bi = b[i]
        ci = c[i]
        di = d[i]
        for j in range(pairs):
            p = ai * top[j] + bi * bottom[j]
            q = ai * top[pairs + j] + bi * bottom[pairs + j]
            r = ci * top[j] + di * bottom[j]
            s = ci * top[pairs + j] + di * bottom[pairs + j]
            top[j], top[pairs + j] = p * a[j] + q * b[j], p * c[j] + q * d[j]
            bottom[j], bottom[pairs + j] = r * a[j] + s * b[j], r * c[j] + s * d[j]


@inner_vectorised
def _apply(transition: Array, transposed: int, scratch: Array, vector: Array, matrix: Array) -> None:
    """As `turn_vector` and `_turn_matrix` together, for a full `transition`.

    The matrix is made symmetric again. No reading checks its asymmetry, which unstable transitions would blow up.
    """
    size = len(vector)
    for side in range(3):  # the vector, the matrix from the left, and the matrix from the right
        for i in range(size):
            for j in range(size if side else 1):
                total = 0.0
                for k in range(size):
                    total += (transition[k, i] if transposed else transition[i, k]) * (
                        matrix[k, j] if side else vector[k]
                    )
                scratch[j, i] = total
        for i in range(size):
            for j in range(size if side else 0):
                matrix[i, j] = scratch[i, j] if side == 1 else (scratch[i, j] + scratch[j, i]) / 2
            if not side:
                vector[i] = scratch[0, i]


@inner_vectorised
def carry(model: StateSpace, start: float, end: float, step: Transition, vector: Array, matrix: Array) -> None:
    """Carry a mean and an excess covariance forward in time, or their adjoints back if `end` is before `start`."""
    backward = int(end < start)
    if len(model.generators):
        prepare(model.generators, abs(end - start), step)
        turn_vector(step.entries, backward, vector)
        _turn_matrix(step.entries, backward, matrix)
        return
    for number in range(int(start) - backward, int(end) - backward, 1 - 2 * backward):
        _apply(model.transitions[number], backward, step.scratch, vector, matrix)
        for i in range(0 if backward else len(vector)):
            vector[i] += model.shifts[number, i]
            for j in range(len(vector)):
                matrix[i, j] += model.disturbances[number, i, j]


@inner_vectorised
def dot(first: Array, second: Array) -> float:
    """The inner product of two vectors."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inner_vectorised
def add(factor: float, vector: Array, out: Array) -> None:
    """out ← out + factor vector."""
    for i in range(len(out)):
        out[i] += factor * vector[i]


@inner_vectorised
def multiply(matrix: Array, vector: Array, out: Array) -> None:
    """out ← matrix vector for a symmetric matrix, which is quick where the vector is sparse."""
    for j in range(len(out)):
        out[j] = 0.0
    for i in range(len(vector)):
        if vector[i] != 0:
            for j in range(len(out)):
                out[j] += vector[i] * matrix[i, j]


@inner_vectorised
def add_symmetric(sparse: Array, vector: Array, out: Array) -> None:
    """out ← out + sparse vectorᵀ + vector sparseᵀ."""
    for i in range(len(sparse)):
        if sparse[i] != 0:
            for j in range(len(vector)):
                out[i, j] += sparse[i] * vector[j]
            for j in range(len(vector)):
                out[j, i] += sparse[i] * vector[j]
