"""FTRL-Proximal (McMahan et al., 2013) with steps that no unit of a feature or label can spoil.

With s a feature's largest absolute value and n its summed squared gradients, its strength is
`(softening·s + √n)·s / rate`. For s = 1 that is the paper's `(β + √n) / α`. In place of the
paper's z, a cell holds `-z / strength`: the coefficient before the penalties shrink it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_linreg.maths.arrays import Floats, Ints
from stream_linreg.maths.compiled import compiled
from stream_linreg.maths.prefetch import prefetch

Rows = tuple[NDArray[np.uint32], NDArray[np.uint32], Floats]
"""Starts, slots and values. An index without a sign spares the loop a test at every use."""

LOSSES = ("squared", "huber", "svr", "quantile", "poisson", "svm", "logistic", "softmax")
_SQUARED, _HUBER, _SVR, _QUANTILE, _POISSON, _SVM, _LOGISTIC, _SOFTMAX = range(len(LOSSES))

# A feature's row of cells: these two, then the next three for each output.
LARGEST, CAUTION = range(2)
UNSHRUNK, SQUARES, STRENGTH = range(2, 5)
PER_OUTPUT = 3

_SURPRISE = 8.0
_LARGEST_EXPONENT = 100.0
_GOLDEN = 0x9E3779B1
_HALF = 32
_KEYS_AHEAD = 32


class Rule(NamedTuple):
    loss: int
    """Its place in `LOSSES`."""
    parameter: float
    rate: float
    softening: float
    typical: float
    """A new feature is presumed this large at first, as its first value may be a small one."""


class Penalty(NamedTuple):
    l1: float
    l2: float
    scales: Floats
    """Of the first features. The others are scaled by their largest value, or not at all."""
    standardize: bool


@compiled
def slope_of(loss: int, parameter: float, eta: float, y: float) -> float:
    """`losses.Loss.slope` for one row, which a compiled loop cannot call."""
    error, sign = eta - y, 2 * y - 1
    if loss == _HUBER:
        return min(max(error, -parameter), parameter)
    if loss == _SVR:
        return 1.0 * (error >= parameter) - 1.0 * (error <= -parameter)
    if loss == _QUANTILE:
        return (1 - parameter) * (error >= 0) - parameter * (error <= 0)
    if loss == _POISSON:
        return float(np.exp(min(eta, _LARGEST_EXPONENT)) - y)
    if loss == _SVM:
        return -sign * min(max(1 - eta * sign, 0.0), 1.0)
    if loss == _LOGISTIC:
        return float(-sign / (1 + np.exp(min(sign * eta, _LARGEST_EXPONENT))))
    return error


@compiled
def _shrunk(cells: Floats, slot: int, at: int, penalty: Penalty, total: float) -> float:
    unshrunk: float = cells[slot, at + UNSHRUNK]
    if unshrunk == 0 or penalty.l1 + penalty.l2 == 0:
        return unshrunk
    scale = cells[slot, LARGEST] if penalty.standardize else 1.0
    if slot < len(penalty.scales):
        scale = penalty.scales[slot]
    if scale == 0:
        return unshrunk
    strength = cells[slot, at + STRENGTH]
    pull = max(abs(unshrunk) * strength - penalty.l1 * total * scale, 0.0)
    if pull == 0:
        return 0.0
    return float(np.copysign(pull, unshrunk) / (strength + 2 * penalty.l2 * total * scale**2))


@compiled
def coefficients(cells: Floats, penalty: Penalty, total: float) -> Floats:
    """A row per feature and a column per output, after rows of this total weight."""
    found = np.empty((len(cells), cells.shape[1] // PER_OUTPUT))
    for slot in range(len(cells)):
        for k in range(found.shape[1]):
            found[slot, k] = _shrunk(cells, slot, PER_OUTPUT * k, penalty, total)
    return found


@compiled
def side_by_side(left: tuple[Ints, Ints, Floats], right: tuple[Ints, Ints, Floats]) -> Rows:
    """Each row's entries from both sets of starts, slots and values, less the zeros."""
    room, count = len(left[2]) + len(right[2]), 0
    starts = np.zeros(len(left[0]), np.uint32)
    slots, values = np.empty(room, np.uint32), np.empty(room)
    for row in range(len(starts) - 1):
        for own_starts, own_slots, own_values in (left, right):
            for e in range(own_starts[row], own_starts[row + 1]):
                slots[count], values[count] = own_slots[e], own_values[e]
                count += 1 if own_values[e] != 0 else 0
        starts[row + 1] = count
    return starts, slots[:count], values[:count]


@compiled
def predict_and_learn(
    rows: Rows,
    labels: Floats,
    weights: tuple[Floats, Floats, Floats],
    block: int,
    rule: Rule,
    penalty: Penalty,
    cells: Floats,
    predictions: Floats,
) -> float:
    """Predict each block, then learn it row by row. Returns the scaled rows' sum of squares.

    `weights` are each row's weight, its gain, and the sum of their products before it. Rows fade
    as gains grow, so that no cell is touched to fade it.
    """
    (starts, slots, values), (each, gains, totals) = rows, weights
    count, outputs = predictions.shape
    longest = np.max(starts[1:] - starts[:-1])
    held, scales, strengths = np.empty((outputs, longest)), np.empty(longest), np.empty(longest)
    etas, slopes, norms = np.empty(outputs), np.empty(outputs), 0.0
    # Calls that pass arrays cost more than the arithmetic, so most rows make none.
    is_penalised, narrow = penalty.l1 + penalty.l2 > 0, len(penalty.scales)
    slowness = 1 / rule.rate
    for i in range(count):
        for row in range(i, min(count, i + block) if i % block == 0 else i):
            for k in range(outputs):
                eta = 0.0
                for e in range(starts[row], starts[row + 1]):
                    coefficient = cells[slots[e], PER_OUTPUT * k + UNSHRUNK]
                    if is_penalised:
                        coefficient = _shrunk(cells, slots[e], PER_OUTPUT * k, penalty, totals[i])
                    eta += values[e] * coefficient
                predictions[row, k] = eta
        if i + block < count:
            for e in range(starts[i + block], starts[i + block + 1]):
                prefetch(cells, slots[e] * cells.shape[1])
                prefetch(cells, slots[e] * cells.shape[1] + STRENGTH)
        if each[i] == 0:
            continue

        first, length, gain, y = starts[i], starts[i + 1] - starts[i], gains[i], labels[i]
        for e in range(length):
            slot, size = slots[first + e], abs(values[first + e])
            scale = cells[slot, LARGEST]
            if size > scale or cells[slot, CAUTION] > 0:
                caution = rule.typical if scale == 0 and slot >= narrow else cells[slot, CAUTION]
                cells[slot, LARGEST] = max(scale, size)
                cells[slot, CAUTION] = caution / 2 if caution > max(scale, size) else 0.0
                scale = max(scale, caution)
                if size > _SURPRISE * scale:
                    # The coefficient grew to suit far smaller values.
                    for k in range(outputs):
                        cells[slot, PER_OUTPUT * k + UNSHRUNK] *= _SURPRISE * scale / size
            scales[e] = max(scale, size, 1e-100)
        for e in range(length):
            norms += (values[first + e] / scales[e]) ** 2
        for k in range(outputs):
            at, eta = PER_OUTPUT * k, 0.0
            for e in range(length):
                held[k, e] = cells[slots[first + e], at + UNSHRUNK]
                if is_penalised:
                    held[k, e] = _shrunk(cells, slots[first + e], at, penalty, totals[i])
                eta += held[k, e] * values[first + e]
            etas[k] = eta
        if rule.loss == _SOFTMAX:
            _softmax_slopes(etas, y, slopes)
        else:
            slopes[0] = slope_of(rule.loss, rule.parameter, etas[0], y)

        for k in range(outputs):
            at, slope, reach = PER_OUTPUT * k, each[i] * slopes[k], 0.0
            if slope == 0:
                continue
            for e in range(length):
                slot = slots[first + e]
                cells[slot, at + SQUARES] += gain * (slope * values[first + e]) ** 2
                root = np.sqrt(gain * cells[slot, at + SQUARES])
                strengths[e] = (gain * rule.softening * scales[e] + root) * scales[e] * slowness
            if rule.loss <= _POISSON:
                # No step carries a regression's prediction past its label.
                for e in range(length):
                    reach += gain * values[first + e] ** 2 / strengths[e]
                slope *= min(1.0, _gap(rule.loss, etas[0], y) / (abs(slope) * reach + 1e-300))
            for e in range(length):
                slot = slots[first + e]
                shrinkage = (cells[slot, at + UNSHRUNK] - held[k, e]) * cells[slot, at + STRENGTH]
                step = (shrinkage - gain * slope * values[first + e]) / strengths[e]
                cells[slot, at + UNSHRUNK] = held[k, e] + step
                cells[slot, at + STRENGTH] = strengths[e]
    return norms


@compiled
def _softmax_slopes(etas: Floats, y: float, slopes: Floats) -> None:
    top = max(0.0, np.max(etas))
    odds = np.exp(-top)
    for k in range(len(etas)):
        slopes[k] = np.exp(etas[k] - top)
        odds += slopes[k]
    for k in range(len(etas)):
        slopes[k] = slopes[k] / odds - (y == k)


@compiled
def _gap(loss: int, eta: float, y: float) -> float:
    """How far η is from predicting the label. A count of 0 is endlessly far, and counts as 1."""
    if loss != _POISSON:
        return abs(eta - y)
    return float(abs(eta - np.log(y))) if y > 0 else 1.0


@compiled
def place_keys(keys: Ints, index: Ints, known: Ints, count: int, places: Ints) -> int:
    """Find each key's place in `known`, of which `count` are in use, appending the new ones.

    `index` is an open-addressed hash table that must never fill. Its length is a power of two,
    and an entry is 0, or else a key + 1 above its place. Returns the new count.
    """
    mask = len(index) - 1
    for i in range(len(keys)):
        if i + _KEYS_AHEAD < len(keys):
            prefetch(index, _first_probe(keys[i + _KEYS_AHEAD] + 1, len(index)))
        tag = keys[i] + 1
        probe = _first_probe(tag, len(index))
        while index[probe] != 0 and index[probe] >> _HALF != tag:
            probe = (probe + 1) & mask
        if index[probe] == 0:
            index[probe], known[count] = tag << _HALF | count, keys[i]
            count += 1
        places[i] = index[probe] & 0xFFFFFFFF
    return count


@compiled
def _first_probe(tag: int, length: int) -> int:
    return ((tag * _GOLDEN) & 0xFFFFFFFF) * length >> _HALF
