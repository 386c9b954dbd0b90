"""Compiled loops behind `Draws`. Each value is a function of its sample's key and its own place alone."""

import numpy as np
from numba import njit

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_F, _U = np.float32, np.uint32
_SMALL_RATE = 8.0
_TERMS = 28
"""Below `_SMALL_RATE`, a larger count is rarer than the finest uniform draw."""


@njit(inline="always")
def _mix(value: np.uint32) -> np.uint32:
    """MurmurHash3's finaliser. The casts keep numba from widening to 64 bits, which halves the speed."""
    value = _U(_U(value ^ (value >> _U(16))) * _U(0x85EBCA6B))
    value = _U(_U(value ^ (value >> _U(13))) * _U(0xC2B2AE35))
    return _U(value ^ (value >> _U(16)))


@_compiled
def uniform(keys: np.ndarray, count: int, low: float, high: float) -> np.ndarray:
    """A row of `count` values strictly between the ends, for each row of two 32-bit keys."""
    values = np.empty((len(keys), count), _F)
    start, step = _F(low), _F((high - low) / 2**23)
    for row in range(len(keys)):
        first, second, out = keys[row, 0], keys[row, 1], values[row]
        for place in range(count):
            bits = _mix(_U(_mix(_U(_U(place) + first)) ^ second))
            out[place] = start + (_F(np.int32(bits >> _U(9))) + _F(0.5)) * step
    return values


@_compiled
def choose(shares: np.ndarray, total: int) -> np.ndarray:
    """For each row of uniform `shares`, a mask of that many places: the start of a Fisher-Yates shuffle."""
    chosen = np.zeros((len(shares), total), np.bool_)
    for row in range(len(shares)):
        places = np.arange(total)
        for turn in range(shares.shape[1]):
            other = turn + int(np.float64(shares[row, turn]) * (total - turn))
            chosen[row, places[other]] = True
            places[other] = places[turn]
    return chosen


@_compiled
def poisson(rate: np.ndarray, none: np.ndarray, share: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """The Poisson quantile of each uniform `share`. `none` is exp(-rate) and `normal` the normal quantile.

    Small rates add up the distribution. Others use the expansion in Giles (2016), Algorithm 955.
    """
    counts = np.empty_like(rate)
    for place in range(len(rate)):
        mean, w = rate[place], normal[place]
        term, left, summed = none[place], share[place], _F(0)
        for count in range(1, _TERMS):
            left -= term
            summed += _F(left > 0)
            term *= mean * _F(1 / count)
        root, square = np.sqrt(max(mean, _F(1))), w * w
        correction = _F(1 / 3) + square * _F(1 / 6) - w * (_F(1 / 36) + square * _F(1 / 72)) / root
        expanded = max(np.floor(mean + root * w + correction), _F(0))
        counts[place] = summed if mean < _SMALL_RATE else expanded
    return counts
