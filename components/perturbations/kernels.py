"""Compiled loops behind `Draws`. Each value is a function of its sample's key and its own place alone.

Logarithm and exponential are spelt out as polynomials, because a call to the C library stops vectorisation.
"""

import numpy as np
from numba import njit

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
inlined = njit(inline="always", error_model="numpy", fastmath={"contract"})
_F, _U = np.float32, np.uint32

# The inverse error function's centre and tails, from Giles (2012), "Approximating the erfinv function".
_CENTRE = np.array([2.81022636e-8, 3.43273939e-7, -3.5233877e-6, -4.39150654e-6, 2.1858087e-4,
                    -1.25372503e-3, -4.17768164e-3, 0.246640727, 1.50140941], _F)  # fmt: skip
_TAILS = np.array([-2.00214257e-4, 1.00950558e-4, 1.34934322e-3, -3.67342844e-3, 5.73950773e-3,
                   -7.6224613e-3, 9.43887047e-3, 1.00167406, 2.83297682], _F)  # fmt: skip
_EXP = (1 / np.cumprod([1, *range(1, 9)]))[::-1].astype(_F)
_SMALL_RATE, _TERMS, _NEGLIGIBLE = _F(8), 28, _F(1e-8)
"""Below this rate, a count of `_TERMS` is rarer than the finest uniform draw."""
_TILE = 1024


@inlined
def _mix(value: np.uint32) -> np.uint32:
    """MurmurHash3's finaliser. The casts keep numba from widening to 64 bits, which halves the speed."""
    value = _U(_U(value ^ (value >> _U(16))) * _U(0x85EBCA6B))
    value = _U(_U(value ^ (value >> _U(13))) * _U(0xC2B2AE35))
    return _U(value ^ (value >> _U(16)))


@inlined
def _share(first: np.uint32, second: np.uint32, place: int) -> np.float32:
    bits = _mix(_U(_mix(_U(_U(place) + first)) ^ second))
    return (_F(np.int32(bits >> _U(9))) + _F(0.5)) * _F(1 / 8388608)


@inlined
def _polynomial(c: np.ndarray, x: np.float32) -> np.float32:
    high = (((c[0] * x + c[1]) * x + c[2]) * x + c[3]) * x + c[4]
    return (((high * x + c[5]) * x + c[6]) * x + c[7]) * x + c[8]


@inlined
def _log(value: np.float32) -> np.float32:
    bits = _F(value).view(np.int32)
    exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)  # Leaves a mantissa about 1.
    mantissa = np.int32(bits - np.int32(exponent << np.int32(23))).view(np.float32)
    ratio = (mantissa - _F(1)) / (mantissa + _F(1))
    square = ratio * ratio
    series = ((_F(2 / 7) * square + _F(2 / 5)) * square + _F(2 / 3)) * square + _F(2)
    return _F(np.int32(exponent)) * _F(0.6931471806) + ratio * series


@inlined
def _normal_quantile(share: np.float32) -> np.float32:
    depth = -_log(_F(4) * share * (_F(1) - share))
    centre, tails = _polynomial(_CENTRE, depth - _F(2.5)), _polynomial(_TAILS, np.sqrt(abs(depth)) - _F(3))
    return (centre if depth < _F(5) else tails) * (share - _F(0.5)) * _F(2.8284271247)


@compiled
def uniform(keys: np.ndarray, count: int) -> np.ndarray:
    """A row of `count` values strictly between 0 and 1, for each row of two 32-bit keys."""
    values = np.empty((len(keys), count), _F)
    for row in range(len(keys)):
        first, second, out = keys[row, 0], keys[row, 1], values[row]
        for place in range(count):
            out[place] = _share(first, second, place)
    return values


@compiled
def normal(keys: np.ndarray, count: int, deviation: float) -> np.ndarray:
    """The normal quantiles of what `uniform` gives."""
    values, scale = uniform(keys, count), _F(deviation)
    flat = values.reshape(-1)  # A table's rows are too short for a vectorised loop each.
    for place in range(len(flat)):
        flat[place] = _normal_quantile(flat[place]) * scale
    return values


@compiled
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


@compiled
def poisson(keys: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The Poisson quantiles of what `uniform` gives."""
    values = uniform(keys, rates.shape[1])
    term, summed = np.empty(_TILE, _F), np.empty(_TILE, _F)
    for row in range(len(keys)):
        for start in range(0, rates.shape[1], _TILE):
            rate, out = rates[row, start : start + _TILE], values[row, start : start + _TILE]
            _add_up(rate, out.copy(), term, summed)
            for place in range(len(rate)):
                expanded, small = _expand(rate[place], _normal_quantile(out[place])), summed[place]
                out[place] = small if rate[place] < _SMALL_RATE else expanded
    return values


@compiled
def _add_up(rate: np.ndarray, left: np.ndarray, term: np.ndarray, summed: np.ndarray) -> None:
    """For small rates: how many of the distribution's terms fit into each share."""
    for place in range(len(rate)):
        root = _polynomial(_EXP, min(rate[place], _SMALL_RATE) * _F(-1 / 16))
        root *= root
        root *= root
        root *= root
        term[place], summed[place] = root * root, 0
    for count in range(1, _TERMS, 3):
        first, second, third = _F(1 / count), _F(1 / (count + 1)), _F(1 / (count + 2))
        for place in range(len(rate)):
            mean, rest, one = min(rate[place], _SMALL_RATE), left[place], term[place]
            two = one * mean * first
            three = two * mean * second
            fitted = _F(rest > one) + _F(rest > one + two) + _F(rest > one + two + three)
            # Rounding can leave a little of a share over, which must not run on to the last term.
            alive = one > _NEGLIGIBLE
            summed[place] += fitted if alive else _F(0)
            left[place], term[place] = rest - (one + two + three), three * mean * third if alive else _F(0)


@inlined
def _expand(mean: np.float32, w: np.float32) -> np.float32:
    """For large rates: the expansion about the normal quantile in Giles (2016), Algorithm 955."""
    root, square = np.sqrt(max(mean, _F(1))), w * w
    correction = _F(1 / 3) + square * _F(1 / 6) - w * (_F(1 / 36) + square * _F(1 / 72)) / root
    return max(np.floor(mean + root * w + correction), _F(0))
