"""What JPEG does to an image, without the entropy coding, which loses nothing.

The arithmetic is that of libjpeg's defaults, so the pixels are the codec's own: chroma at half the resolution, and
the 13-bit transform of Loeffler, Ligtenberg and Moschytz. Casts keep numba from widening to 64 bits.
"""

from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
from numba.extending import intrinsic
from PIL import Image

from proofmark.components.perturbations.kernels import compiled, inlined

_F, _I, _U = np.float32, np.int32, np.uint64
_TILE = 64
"""So many blocks are transformed side by side. A constant, so that the compiler sees that their rows are apart."""
_LANES = 16
Eight = tuple
Whole = Any
"""An integer of any width."""


def compress(x: np.ndarray, quality: int) -> np.ndarray:
    """A float32 batch in [0, 1]. Any other number of channels than three is taken as so many grey images."""
    luma, chroma = _steps(quality)
    if x.shape[1] == 3:
        return _colour(x, luma, chroma)
    return _grey(x.reshape(-1, *x.shape[2:]), luma).reshape(x.shape)


@cache
def _steps(quality: int) -> np.ndarray:
    """The codec's quantisation tables."""
    Image.new("RGB", (8, 8)).save(file := BytesIO(), "JPEG", quality=quality)
    return np.array([*Image.open(file).quantization.values()], _I).reshape(2, 8, 8)  # type: ignore[attr-defined]


def _narrow_shift(context: Any, value: Any, bits: Any) -> Any:
    """`value >> bits` in 32 bits, which no cast achieves."""
    return value(value, bits), lambda _, builder, __, arguments: builder.ashr(*arguments)


_shifted: Any = intrinsic(_narrow_shift)


@inlined
def _scaled_down(value: Whole, bits: int) -> np.int32:
    return _shifted(_I(value + (1 << (bits - 1))), _I(bits))


@inlined
def _byte(value: Whole) -> np.int32:
    return min(max(_I(value), _I(0)), _I(255))


@inlined
def _pixel(value: np.float32) -> np.int32:
    return _byte(_I(value * _F(255) + _F(0.5)))


@inlined
def _odd_part(a: Whole, b: Whole, c: Whole, d: Whole) -> tuple:
    shared, outer, inner = _I((a + b + c + d) * 9633), _I((a + d) * 7373), _I((b + c) * 20995)
    first, second = _I(shared - (a + c) * 16069), _I(shared - (b + d) * 3196)
    return (
        _I(a * 2446 - outer + first),
        _I(b * 16819 - inner + second),
        _I(c * 25172 - inner + first),
        _I(d * 12299 - outer + second),
    )


@inlined
def _even_part(a: Whole, b: Whole) -> tuple:
    return _I(a * 10703 + b * 4433), _I(a * 4433 - b * 10704)


@inlined
def _rounded(v: Eight, bits: int) -> Eight:
    return _rounded_half(v[:4], bits) + _rounded_half(v[4:], bits)


@inlined
def _rounded_half(v: tuple, bits: int) -> tuple:
    return (
        _scaled_down(v[0], bits),
        _scaled_down(v[1], bits),
        _scaled_down(v[2], bits),
        _scaled_down(v[3], bits),
    )


@inlined
def _forward(v: Eight, bits: int) -> Eight:
    a, b, c, d = _I(v[0] + v[7]), _I(v[1] + v[6]), _I(v[2] + v[5]), _I(v[3] + v[4])
    f2, f6 = _even_part(_I(a - d), _I(b - c))
    f7, f5, f3, f1 = _odd_part(_I(v[3] - v[4]), _I(v[2] - v[5]), _I(v[1] - v[6]), _I(v[0] - v[7]))
    return _rounded(((a + d + b + c) << 13, f1, f2, f3, (a + d - b - c) << 13, f5, f6, f7), bits)


@inlined
def _backward(f: Eight, bits: int) -> Eight:
    plus, minus = _I((f[0] + f[4]) << 13), _I((f[0] - f[4]) << 13)
    outer, inner = _even_part(f[2], f[6])
    a, b, c, d = _I(plus + outer), _I(minus + inner), _I(minus - inner), _I(plus - outer)
    s, r, q, p = _odd_part(f[7], f[5], f[3], f[1])
    return _rounded((a + p, b + q, c + r, d + s, d - s, c - r, b - q, a - p), bits)


@inlined
def _load(tile: np.ndarray, at: int, gap: int) -> Eight:
    return (tile[_U(at)], tile[_U(at + gap)], tile[_U(at + 2 * gap)], tile[_U(at + 3 * gap)],
            tile[_U(at + 4 * gap)], tile[_U(at + 5 * gap)], tile[_U(at + 6 * gap)], tile[_U(at + 7 * gap)])  # fmt: skip


@inlined
def _store(tile: np.ndarray, at: int, gap: int, v: Eight) -> None:
    tile[_U(at)], tile[_U(at + gap)], tile[_U(at + 2 * gap)], tile[_U(at + 3 * gap)] = v[:4]
    tile[_U(at + 4 * gap)], tile[_U(at + 5 * gap)], tile[_U(at + 6 * gap)], tile[_U(at + 7 * gap)] = v[4:]


@inlined
def _centred(word: np.int32, bit: int) -> np.int32:
    """The byte that starts at this bit, about zero."""
    return _I((_shifted(word, _I(bit)) & 255) - 128)


@inlined
def _unpacked(word: np.int32) -> tuple:
    return _centred(word, 0), _centred(word, 8), _centred(word, 16), _centred(word, 24)


@inlined
def _packed(a: Whole, b: Whole, c: Whole, d: Whole) -> np.int32:
    return _I(_byte(a + 128) | _byte(b + 128) << 8 | _byte(c + 128) << 16 | _byte(d + 128) << 24)


@inlined
def _nearest(value: np.int32, step: np.int32) -> np.int32:
    """The transform gives eight times a coefficient. Halves go away from zero."""
    count = _I((_F(abs(_F(value))) + (_F(4) * _F(step) + _F(0.5))) * (_F(0.125) / _F(step)))
    return _I(-count * step) if value < 0 else _I(count * step)


@compiled
def _quantise(rows: np.ndarray, steps: np.ndarray, tile: np.ndarray) -> None:
    """In place. `rows` is (8, 2 × blocks): for each row of a block, its eight pixels as two words."""
    for start in range(0, rows.shape[1] // 2, _TILE):
        count = min(_TILE, rows.shape[1] // 2 - start)
        for row in range(8):
            for n in range(count):
                at = _U(2 * (start + n))
                pixels = _unpacked(rows[row, at]) + _unpacked(rows[row, at + _U(1)])
                _store(tile, row * 8 * _TILE + n, _TILE, _forward(pixels, 11))
        for column in range(8):
            q = _load(steps, column, 8)
            for n in range(count):
                f = _forward(_load(tile, column * _TILE + n, 8 * _TILE), 15)
                low = _nearest(f[0], q[0]), _nearest(f[1], q[1]), _nearest(f[2], q[2]), _nearest(f[3], q[3])
                high = _nearest(f[4], q[4]), _nearest(f[5], q[5]), _nearest(f[6], q[6]), _nearest(f[7], q[7])
                _store(tile, column * _TILE + n, 8 * _TILE, _backward(low + high, 11))
        for row in range(8):
            for n in range(count):
                at, v = _U(2 * (start + n)), _backward(_load(tile, row * 8 * _TILE + n, _TILE), 18)
                rows[row, at] = _packed(v[0], v[1], v[2], v[3])
                rows[row, at + _U(1)] = _packed(v[4], v[5], v[6], v[7])


@inlined
def _plane(height: int, width: int) -> np.ndarray:
    """Bytes, as (8, strips, width): row y is at [y % 8, y // 8], so that like rows of all blocks adjoin."""
    strips = -(-height // 8)
    while strips * width % (8 * _LANES):
        strips += 1
    return np.zeros((8, strips, width), np.uint8)


@compiled
def _lose(plane: np.ndarray, height: int, width: int, steps: np.ndarray, tile: np.ndarray) -> None:
    """Blocks that reach past the image repeat its edge."""
    for y in range(height):
        for x in range(width, plane.shape[2]):
            plane[y & 7, y >> 3, x] = plane[y & 7, y >> 3, width - 1]
    last = height - 1
    for row in range((last & 7) + 1, 8):
        for x in range(plane.shape[2]):
            plane[row, last >> 3, x] = plane[last & 7, last >> 3, x]
    _quantise(plane.reshape(8, -1).view(_I), steps.reshape(-1), tile)


@compiled
def _grey(images: np.ndarray, steps: np.ndarray) -> np.ndarray:
    made, (height, width) = np.empty_like(images), images.shape[1:]
    plane, tile = _plane(height, -(-width // 8) * 8), np.empty(64 * _TILE, _I)
    for n in range(len(images)):
        for y in range(height):
            for x in range(width):
                plane[y & 7, y >> 3, x] = _pixel(images[n, y, x])
        _lose(plane, height, width, steps, tile)
        for y in range(height):
            for x in range(width):
                made[n, y, x] = _F(plane[y & 7, y >> 3, x]) * _F(1 / 255)
    return made


@compiled
def _colour(images: np.ndarray, luma_steps: np.ndarray, chroma_steps: np.ndarray) -> np.ndarray:
    made, (height, width) = np.empty_like(images), images.shape[2:]
    padded, half = -(-width // 16) * 16, (height + 1) // 2
    luma, blue, red = _plane(height, padded), _plane(half, padded // 2), _plane(half, padded // 2)
    tile = np.empty(64 * _TILE, _I)
    for n in range(len(images)):
        _separate(images[n], luma, blue, red)
        _lose(luma, height, width, luma_steps, tile)
        _lose(blue, half, padded // 2, chroma_steps, tile)
        _lose(red, half, padded // 2, chroma_steps, tile)
        _combine(luma, blue, red, made[n])
    return made


@compiled
def _separate(image: np.ndarray, luma: np.ndarray, blue: np.ndarray, red: np.ndarray) -> None:
    """From RGB. Each chroma value is the mean of four, whose halves go down and up in turn."""
    height, width = image.shape[1:]
    chroma = np.empty((2, luma.shape[2]), _I)  # Of two rows. Blue is in the low half, and red in the high.
    for y in range((height + 1) // 2 * 2):
        line = _U(min(y, height - 1))
        for x in range(width):
            r, g, b = _pixel(image[0, line, x]), _pixel(image[1, line, x]), _pixel(image[2, line, x])
            luma[y & 7, y >> 3, x] = _scaled_down(19595 * r + 38470 * g + 7471 * b, 16)
            bluish = _scaled_down(32768 * b - 11059 * r - 21709 * g - 1, 16) + 128
            reddish = _scaled_down(32768 * r - 27439 * g - 5329 * b - 1, 16) + 128
            chroma[y & 1, x] = bluish | reddish << 16
        for x in range(width, luma.shape[2]):
            chroma[y & 1, x] = chroma[y & 1, width - 1]
        for x in range(blue.shape[2] * (y & 1)):
            left, right = _U(2 * x), _U(2 * x + 1)
            four = chroma[0, left] + chroma[0, right] + chroma[1, left] + chroma[1, right]
            both = _I(four + (1 + (x & 1)) * 0x10001)
            blue[y >> 1 & 7, y >> 4, x], red[y >> 1 & 7, y >> 4, x] = both >> 2, both >> 18


@compiled
def _combine(luma: np.ndarray, blue: np.ndarray, red: np.ndarray, image: np.ndarray) -> None:
    """To RGB. Chroma is interpolated, unless it is at most two values wide."""
    height, width = image.shape[1:]
    columns, smooth = (width + 1) // 2, width > 4
    blend, chroma = np.empty(columns + 2, _I), np.empty(2 * columns, _I)
    for y in range(height):
        near = y >> 1
        far = min(max(near + (2 * (y & 1) - 1) * smooth, 0), (height - 1) >> 1)
        for x in range(columns):
            bluish = 3 * _I(blue[near & 7, _U(near >> 3), x]) + _I(blue[far & 7, _U(far >> 3), x])
            reddish = 3 * _I(red[near & 7, _U(near >> 3), x]) + _I(red[far & 7, _U(far >> 3), x])
            blend[_U(x + 1)] = bluish | reddish << 16
        blend[0], blend[-1] = blend[1], blend[-2]
        for x in range(columns):
            own = 3 * blend[_U(x + 1)]
            chroma[_U(2 * x)] = own + blend[_U(x + 1 - smooth)] + 8 * 0x10001
            chroma[_U(2 * x + 1)] = own + blend[_U(x + 1 + smooth)] + 7 * 0x10001
        for x in range(width):
            grey, b, r = _I(luma[y & 7, y >> 3, x]), _centred(chroma[x], 4), _centred(chroma[x], 20)
            image[0, y, x] = _F(_byte(grey + _scaled_down(91881 * r, 16))) * _F(1 / 255)
            image[1, y, x] = _F(_byte(grey + _scaled_down(-22554 * b - 46802 * r, 16))) * _F(1 / 255)
            image[2, y, x] = _F(_byte(grey + _scaled_down(116130 * b, 16))) * _F(1 / 255)
