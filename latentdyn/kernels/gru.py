"""A GRU whose state turns and decays between rows, with a hand-written reverse sweep.

The state is held as (2, half): the real and imaginary parts that the flow multiplies by `turn`.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentdyn.compilation import clear, multiplying
from latentdyn.kernels.compiled import FLOAT, Array, array, tanh

SERIES_PER_BLOCK = 16  # series at a time: small enough for the cache, and for BLAS to stay on one thread


@multiplying
def _forward(
    drive: Array, turn: Array, weight: Array, states: Array, flowed: Array, gates: Array, work: Array, mixing: Array
) -> None:
    series, rows, _, size = drive.shape
    half = size // 2
    for first in range(0, series, SERIES_PER_BLOCK):
        count = min(SERIES_PER_BLOCK, series - first)
        state = work[0, :count]
        moved = work[1, :count]
        mixed = mixing[:count]
        clear(state)
        pairs = state.reshape(count, 2, half)
        moved_pairs = moved.reshape(count, 2, half)
        parts = mixed.reshape(count, 3, size)
        for t in range(rows):
            for i in range(count):
                s = np.uint64(first + i)
                for j in range(half):
                    moved_pairs[i, 0, j] = turn[s, t, 0, j] * pairs[i, 0, j] - turn[s, t, 1, j] * pairs[i, 1, j]
                for j in range(half):
                    moved_pairs[i, 1, j] = turn[s, t, 1, j] * pairs[i, 0, j] + turn[s, t, 0, j] * pairs[i, 1, j]
            np.dot(moved, weight, mixed)
            for i in range(count):
                s = np.uint64(first + i)
                for g in range(2):
                    for j in range(size):
                        gates[s, t, g, j] = FLOAT(0.5) + FLOAT(0.5) * tanh(
                            FLOAT(0.5) * (drive[s, t, g, j] + parts[i, g, j])
                        )
                for j in range(size):
                    state[i, j] = tanh(drive[s, t, 2, j] + gates[s, t, 0, j] * parts[i, 2, j])
                for j in range(size):
                    gates[s, t, 2, j] = state[i, j]
                for j in range(size):
                    gates[s, t, 3, j] = parts[i, 2, j]
                for j in range(size):
                    state[i, j] += gates[s, t, 1, j] * (moved[i, j] - state[i, j])
                for j in range(size):
                    states[s, t, j] = state[i, j]
                    flowed[s, t, j] = moved[i, j]


@multiplying
def _backward(
    d_states: Array,
    turn: Array,
    weight_t: Array,
    flowed: Array,
    gates: Array,
    d_drive: Array,
    d_mixed: Array,
    d_flowed: Array,
    work: Array,
    mixing: Array,
) -> None:
    series, rows, size = d_states.shape
    half = size // 2
    for first in range(0, series, SERIES_PER_BLOCK):
        count = min(SERIES_PER_BLOCK, series - first)
        carry = work[0, :count]
        back = work[1, :count]
        fresh = work[2, 0]
        mixed = mixing[:count]
        clear(carry)
        carry_pairs = carry.reshape(count, 2, half)
        back_pairs = back.reshape(count, 2, half)
        parts = mixed.reshape(count, 3, size)
        for back_t in range(rows):
            t = np.uint64(rows - 1 - back_t)
            for i in range(count):
                s = np.uint64(first + i)
                for j in range(size):
                    carry[i, j] += d_states[s, t, j]
                for j in range(size):
                    fresh[j] = carry[i, j] * (FLOAT(1) - gates[s, t, 1, j]) * (FLOAT(1) - gates[s, t, 2, j] ** 2)
                for j in range(size):
                    reset = gates[s, t, 0, j]
                    parts[i, 0, j] = fresh[j] * gates[s, t, 3, j] * reset * (FLOAT(1) - reset)
                for j in range(size):
                    keep = gates[s, t, 1, j]
                    parts[i, 1, j] = carry[i, j] * (flowed[s, t, j] - gates[s, t, 2, j]) * keep * (FLOAT(1) - keep)
                for j in range(size):
                    parts[i, 2, j] = fresh[j] * gates[s, t, 0, j]
                for g in range(3):
                    for j in range(size):
                        d_mixed[s, t, g, j] = parts[i, g, j]
                        d_drive[s, t, g, j] = parts[i, g, j]
                for j in range(size):
                    d_drive[s, t, 2, j] = fresh[j]
            np.dot(mixed, weight_t, back)
            for i in range(count):
                s = np.uint64(first + i)
                for j in range(size):
                    back[i, j] += carry[i, j] * gates[s, t, 1, j]
                for j in range(size):
                    d_flowed[s, t, j] = back[i, j]
                for j in range(half):
                    real = back_pairs[i, 0, j]
                    imaginary = back_pairs[i, 1, j]
                    carry_pairs[i, 0, j] = turn[s, t, 0, j] * real + turn[s, t, 1, j] * imaginary
                for j in range(half):
                    real = back_pairs[i, 0, j]
                    imaginary = back_pairs[i, 1, j]
                    carry_pairs[i, 1, j] = turn[s, t, 0, j] * imaginary - turn[s, t, 1, j] * real


def _workspace(size: int) -> tuple[Array, Array]:
    """For a block: three states, and the terms of the three gates."""
    return np.empty((3, SERIES_PER_BLOCK, size), FLOAT), np.empty((SERIES_PER_BLOCK, 3 * size), FLOAT)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, drive: Tensor, gaps: Tensor, decay: Tensor, speed: Tensor, weight: Tensor) -> Tensor:
        series, rows, size = *drive.shape[:2], len(weight)
        shrink = (gaps[..., None] * (-decay / math.log(2))).exp2()
        angle = gaps[..., None] * speed
        turn = torch.stack([shrink * angle.cos(), shrink * angle.sin()], 2)
        states = drive.new_empty(series, rows, size)
        flowed = drive.new_empty(series, rows, size)
        gates = drive.new_empty(series, rows, 4, size)
        _forward(*map(array, (drive.unflatten(2, (3, size)), turn, weight, states, flowed, gates)), *_workspace(size))
        ctx.save_for_backward(gaps, turn, weight, flowed, gates)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        gaps, turn, weight, flowed, gates = ctx.saved_tensors
        d_drive, d_mixed = (flowed.new_empty(*flowed.shape[:2], 3, len(weight)) for _ in range(2))
        d_flowed = torch.empty_like(flowed)
        _backward(
            *map(array, (d_states, turn, weight.T, flowed, gates, d_drive, d_mixed, d_flowed)), *_workspace(len(weight))
        )
        flowed = flowed.flatten(0, 1)
        gaps = gaps.flatten()
        real, imaginary = flowed.chunk(2, 1)
        d_real, d_imaginary = d_flowed.flatten(0, 1).chunk(2, 1)
        d_decay = -gaps @ (real * d_real + imaginary * d_imaginary)
        d_speed = gaps @ (real * d_imaginary - imaginary * d_real)
        return d_drive.flatten(2), None, d_decay, d_speed, flowed.T @ d_mixed.flatten(2).flatten(0, 1)


def scan(drive: Tensor, gaps: Tensor, decay: Tensor, speed: Tensor, weight: Tensor) -> Tensor:
    """States (series, rows, size) from the gates' input terms `drive` (series, rows, 3 size)."""
    return _Scan.apply(drive, gaps, decay, speed, weight)
