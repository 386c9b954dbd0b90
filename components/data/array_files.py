"""Arrays that stay on disk, so that memory does not grow with the data."""

import shutil
import weakref
from collections.abc import Callable, Iterable, Sequence
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal, Protocol
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from proofmark.components.data import limits
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed, listed, refuse_past

_MAPPED_ROWS = 32
_CACHE_BYTES = 2**31
_HELD_VALUES = 2**22


class Rows(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class DiskArray:
    """Rows of an open file, which it owns."""

    def __init__(
        self,
        file: IO[bytes],
        shape: tuple[int, ...],
        dtype: np.dtype,
        offset: int = 0,
        order: Literal["C", "F"] = "C",
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._file, self._offset, self._order = file, offset, order
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        # Pages count as our memory until their map is closed, and a scattered row brings its neighbours.
        scattered = np.ptp(rows) >= 2 * len(rows)
        parts = np.split(rows, range(_MAPPED_ROWS, len(rows), _MAPPED_ROWS)) if scattered else [rows]
        return np.concatenate([self._map("r")[part] for part in parts])

    def __setitem__(self, row: int, values: np.ndarray) -> None:
        self._map("r+")[row] = values

    def _map(self, mode: Literal["r", "r+"]) -> np.ndarray:
        return np.memmap(self._file, self.dtype, mode, self._offset, self.shape, self._order).view(np.ndarray)


class Stacked:
    """Several arrays, one after another."""

    def __init__(self, parts: Sequence[DiskArray]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        self.shape, self.dtype = (int(self._starts[-1]), *parts[0].shape[1:]), parts[0].dtype

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for owner in np.unique(owners):
            found[owners == owner] = self._parts[owner][rows[owners == owner] - self._starts[owner]]
        return found


def scratch_file() -> IO[bytes]:
    return TemporaryFile()


def from_blocks(blocks: Iterable[np.ndarray], shape: tuple[int, ...]) -> Rows:
    """Float32 rows, which stay in memory only if they are few."""
    if prod(shape) <= _HELD_VALUES:
        return np.concatenate([*blocks])
    file = scratch_file()
    file.writelines(block.data for block in blocks)
    file.flush()
    return DiskArray(file, shape, np.dtype(np.float32))


def cached(
    decode: Callable[[int], np.ndarray], count: int, shape: tuple[int, ...], dtype: type
) -> Callable[[np.ndarray], np.ndarray]:
    """Reads by position. Training reads each many times, so they are kept on disk while they are few enough."""
    room = min(count, _CACHE_BYTES // (np.dtype(dtype).itemsize * prod(shape)))
    cache = DiskArray(scratch_file(), (room, *shape), np.dtype(dtype))
    slots: dict[int, int] = {}

    def read(positions: np.ndarray) -> np.ndarray:
        found: np.ndarray = np.empty((len(positions), *shape), dtype)
        known = np.array([slots.get(position, -1) for position in positions.tolist()], int)
        if (known >= 0).any():
            found[known >= 0] = cache[known[known >= 0]]
        for row in np.flatnonzero(known < 0):
            found[row] = decode(int(positions[row]))
            if len(slots) < room:
                cache[slots.setdefault(int(positions[row]), len(slots))] = found[row]
        return found

    return read


def open_npy(path: Path) -> DiskArray:
    with blamed(f"{path} is not a readable .npy file"):
        return _on_disk(path.open("rb"), str(path))


def read_labels(path: Path) -> np.ndarray:
    with blamed(f"{path} is not a readable .npy file"), path.open("rb") as file:
        return _in_memory(file, str(path))


def open_npz(path: Path, wanted: Sequence[str]) -> tuple[DiskArray, dict[str, Any]]:
    """The samples `x`, unpacked to a temporary file as masks are, and the arrays `wanted` and `y`, if any."""
    with blamed(f"{path} is not a readable .npz file"), ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        members = {name.lower(): member for name, member in members.items() if name in ("X", "Y")} | members
        for name in ("x", *wanted):
            if name not in members:
                raise InputError(f"{path} has no array '{name}'. It holds: {listed(archive.namelist())}.")
        others = sorted(set(members) - {"x", "X", *wanted})
        if others and "y" not in members:
            raise InputError(
                f"{path} holds {listed(others)} but no 'y'. Save the labels as 'y', or only 'x'."
            )
        names = [name for name in ("y", *wanted) if name in members]
        arrays = {name: _array(archive, members[name], f"'{name}' in {path}") for name in names}
        return _unpack(archive, members["x"], f"'x' in {path}"), arrays


def _array(archive: ZipFile, member: str, what: str) -> np.ndarray | DiskArray:
    if len(_header(archive.open(member), what)[0]) > 2:
        return _unpack(archive, member, what)
    return _in_memory(archive.open(member), what)


def _unpack(archive: ZipFile, member: str, what: str) -> DiskArray:
    refuse_past(archive.getinfo(member).file_size, limits.UNPACKED_BYTES, f"bytes of {what}", "Use .npy.")
    with archive.open(member) as packed:
        _header(packed, what)
        packed.seek(0)
        file = scratch_file()
        shutil.copyfileobj(packed, file)
    file.seek(0)
    return _on_disk(file, what)


def _header(file: IO[bytes], what: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if dtype.hasobject:
        raise InputError(f"{what} holds pickled objects, which can run code. Save numbers or plain strings.")
    if not shape or not prod(shape):
        raise InputError(f"{what} holds no samples.")
    refuse_past(shape[0], limits.SAMPLES, f"samples in {what}")
    refuse_past(prod(shape[1:]), limits.SAMPLE_VALUES, f"values in each sample of {what}")
    return shape, fortran, dtype


def _on_disk(file: IO[bytes], what: str) -> DiskArray:
    shape, fortran, dtype = _header(file, what)
    array = DiskArray(file, shape, dtype, file.tell(), "F" if fortran else "C")
    if file.tell() + prod(shape) * dtype.itemsize > file.seek(0, 2):
        raise InputError(f"{what} is cut short: it does not hold the shape {shape} that it declares.")
    return array


def _in_memory(file: IO[bytes], what: str) -> np.ndarray:
    shape, _, dtype = _header(file, what)
    refuse_past(prod(shape) * dtype.itemsize, limits.LABEL_BYTES, f"bytes of {what}")
    file.seek(0)
    return npy.read_array(file)
