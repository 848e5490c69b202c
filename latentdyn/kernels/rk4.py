"""torchdiffeq's rk4 (the 3/8 rule) for a linear map plus a tanh network, with a hand-written reverse sweep.

A row is [state, drive, 1], so the first layer and the linear map carry their own biases. Paths are
solved a block at a time, and a block sheds its trailing paths once they have no step left: sort
paths from long to short and padding costs nothing. Weight gradients are taken afterwards, as one
product per layer over all stored rows.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentdyn.compilation import clear, multiplying
from latentdyn.kernels.compiled import FLOAT, Array, array, tanh

PATHS_PER_BLOCK = 64  # paths at a time: small enough for the cache, and for BLAS to stay on one thread
# the Butcher tableau of the 3/8 rule, as in torchdiffeq
STAGES = np.array([[0, 0, 0, 0], [1 / 3, 0, 0, 0], [-1 / 3, 1, 0, 0], [1, -1, 1, 0]], FLOAT)
STAGE_WEIGHTS = np.array([1 / 8, 3 / 8, 3 / 8, 1 / 8], FLOAT)


def _live_paths(spans: Array) -> Array:
    """How many leading paths of each block take each step."""
    place = (spans != 0) * (np.arange(len(spans)) % PATHS_PER_BLOCK + 1)[:, None]
    return np.maximum.reduceat(place, np.arange(0, len(spans), PATHS_PER_BLOCK))


@multiplying
def _forward(
    states: Array,
    spans: Array,
    drive: Array,
    live: Array,
    linear: Array,
    first: Array,
    middle: Array,
    biases: Array,
    last: Array,
    rows: Array,
    hidden: Array,
    stride: int,
    derivatives: Array,
) -> None:
    paths = len(states)
    size = states.shape[2]
    width = first.shape[1]
    depth = len(hidden)
    extra = derivatives[4]
    drive_at = np.uint64(size)
    at = 0
    for block in range(len(live)):
        for k in range(spans.shape[1]):
            count = live[block, k]
            base = block * PATHS_PER_BLOCK
            for stage in range(4 if count else 0):
                row = rows[at : at + count]
                for i in range(count):
                    p = np.uint64(base + i)
                    a = STAGES[stage, 0]
                    b = STAGES[stage, 1]
                    c = STAGES[stage, 2]
                    for j in range(size):
                        mix = a * derivatives[0, i, j] + b * derivatives[1, i, j] + c * derivatives[2, i, j]
                        row[i, j] = states[p, k, j] + spans[p, k] * mix
                    for j in range(drive.shape[2]):
                        row[i, drive_at + np.uint64(j)] = drive[p, k, j]
                    row[i, -1] = 1
                below = row
                for layer in range(depth):
                    units = hidden[layer, at : at + count]
                    np.dot(below, middle[layer - 1] if layer else first, units)
                    for i in range(count):
                        for j in range(width):
                            units[i, j] = tanh(units[i, j] + biases[layer, j])
                    below = units
                np.dot(below, last, derivatives[stage, :count])
                np.dot(row, linear, extra[:count])
                for i in range(count):
                    for j in range(size):
                        derivatives[stage, i, j] += extra[i, j]
                at += count * stride
            for i in range(min(PATHS_PER_BLOCK, paths - base)):
                p = np.uint64(base + i)
                for j in range(size):
                    mix = FLOAT(0.125) * (derivatives[0, i, j] + derivatives[3, i, j]) + FLOAT(0.375) * (
                        derivatives[1, i, j] + derivatives[2, i, j]
                    )
                    extra[i, j] = spans[p, k] * mix if i < count else FLOAT(0)
                for j in range(size):
                    states[p, k + 1, j] = states[p, k, j] + extra[i, j]
            for stage in range(4):
                clear(derivatives[stage])


@multiplying
def _backward(
    d_states: Array,
    spans: Array,
    live: Array,
    linear_t: Array,
    first_t: Array,
    middle_t: Array,
    last_t: Array,
    hidden: Array,
    d_hidden: Array,
    d_derivatives: Array,
    d_start: Array,
    d_rows: Array,
) -> None:
    paths = len(d_states)
    size = d_states.shape[2]
    width = hidden.shape[2]
    depth = len(hidden)
    extra = d_rows[4]
    at = len(d_derivatives)
    for block in range(len(live) - 1, -1, -1):
        base = block * PATHS_PER_BLOCK
        carry = d_start[base : min(paths, base + PATHS_PER_BLOCK)]
        for k in range(spans.shape[1] - 1, -1, -1):
            count = live[block, k]
            after = d_states[base:, k + 1]
            for i in range(len(carry)):
                for j in range(size):
                    carry[i, j] += after[i, j]
            for stage in range(4):
                clear(d_rows[stage])
            for stage in range(3 if count else -1, -1, -1):
                at -= count
                d_derivative = d_derivatives[at : at + count]
                w = STAGE_WEIGHTS[stage]
                a = STAGES[1, stage]
                b = STAGES[2, stage]
                c = STAGES[3, stage]
                for i in range(count):
                    span = spans[base + i, k]
                    for j in range(size):
                        mix = a * d_rows[1, i, j] + b * d_rows[2, i, j] + c * d_rows[3, i, j]
                        d_derivative[i, j] = span * (w * carry[i, j] + mix)
                above = d_derivative
                for layer in range(depth - 1, -1, -1):
                    units = hidden[layer, at : at + count]
                    d_units = d_hidden[layer, at : at + count]
                    np.dot(above, last_t if layer == depth - 1 else middle_t[layer], d_units)
                    for i in range(count):
                        for j in range(width):
                            d_units[i, j] *= FLOAT(1) - units[i, j] * units[i, j]
                    above = d_units
                d_row = d_rows[stage, :count]
                np.dot(above, first_t, d_row)
                np.dot(d_derivative, linear_t, extra[:count])
                for i in range(count):
                    for j in range(size):
                        d_row[i, j] += extra[i, j]
            for i in range(count):
                for j in range(size):
                    carry[i, j] += d_rows[0, i, j] + d_rows[1, i, j] + d_rows[2, i, j] + d_rows[3, i, j]


def _workspace(size: int) -> Array:
    """For a block: the four stages, and one more."""
    return np.zeros((5, PATHS_PER_BLOCK, size), FLOAT)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keep: bool, spans: Tensor, drive: Tensor, state: Tensor, *weights: Tensor) -> Tensor:
        linear, first, middle, biases, last = weights
        live = _live_paths(array(spans))
        stored = 4 * int(live.sum()) if keep else PATHS_PER_BLOCK
        states = state.new_empty(len(state), spans.shape[1] + 1, state.shape[1])
        states[:, 0] = state
        rows = state.new_empty(stored, len(first))
        hidden = state.new_empty(len(biases), stored, len(last))
        given = map(array, (states, spans, drive))
        results = map(array, (*weights, rows, hidden))
        arguments: list[Any] = [*given, live, *results, int(keep), _workspace(state.shape[1])]
        _forward(*arguments)
        ctx.live = live
        ctx.save_for_backward(spans, linear, first, middle, last, rows, hidden)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        spans, linear, first, middle, last, rows, hidden = ctx.saved_tensors
        size = d_states.shape[2]
        d_hidden = torch.empty_like(hidden)
        d_derivatives = rows.new_empty(len(rows), size)
        d_start = rows.new_zeros(len(d_states), size)
        transposed = (linear[:size].T, first[:size].T, middle.mT, last.T)
        arrays = map(array, (*transposed, hidden, d_hidden, d_derivatives, d_start))
        _backward(array(d_states), array(spans), ctx.live, *arrays, _workspace(size))
        d_biases = torch.cat([rows.new_zeros(1, len(last)), d_hidden[1:].sum(1)])
        d_weights = (rows.T @ d_derivatives, rows.T @ d_hidden[0], hidden[:-1].mT @ d_hidden[1:], d_biases)
        return None, None, None, d_start + d_states[:, 0], *d_weights, hidden[-1].T @ d_derivatives


def solve(state: Tensor, spans: Tensor, drive: Tensor, linear: Tensor, layers: list[torch.nn.Linear]) -> Tensor:
    """States (paths, steps + 1, size) of dz/dt = linear [z, drive] + network([z, drive]).

    `layers` are the network's maps, with tanh between them; `spans` is (paths, steps).
    """
    first, *middle, last = layers
    width = first.out_features
    weights = (
        torch.cat([linear.T, last.bias[None]]),
        torch.cat([first.weight.T, first.bias[None]]),
        torch.stack([layer.weight.T for layer in middle]) if middle else state.new_empty(0, width, width),
        torch.stack([state.new_zeros(width), *(layer.bias for layer in middle)]),
        last.weight.T,
    )
    return _Solve.apply(torch.is_grad_enabled(), spans, drive, state, *weights)
