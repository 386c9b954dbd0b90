"""Large arrays wait in temporary files, so that memory does not grow with their number."""

import weakref
from tempfile import TemporaryFile
from threading import Lock

import numpy as np

SMALL_BYTES = 2**18
"""An array of no more than this is not worth a file."""
_FILE_BYTES = 2**26


class _File:
    """Many arrays share one, since a process may open only a few hundred. It ends with the last of them."""

    def __init__(self) -> None:
        self.stream = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.stream.close)


_access = Lock()
_with_room = weakref.WeakSet[_File]()


class Parked:
    """A flat array on disk. A slice of it is a new array."""

    def __init__(self, values: np.ndarray) -> None:
        self._length, self._dtype = len(values), values.dtype
        with _access:
            self._file = next(iter(_with_room), None) or _File()
            self._start = self._file.stream.seek(0, 2)
            self._file.stream.write(np.ascontiguousarray(values).view(np.uint8).data)
            _with_room.clear()
            if self._start + values.nbytes < _FILE_BYTES:
                _with_room.add(self._file)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self._length)
        values = np.empty(stop - start, self._dtype)
        with _access:
            self._file.stream.seek(self._start + start * self._dtype.itemsize)
            self._file.stream.readinto(values.view(np.uint8).data)
        return values


Kept = Parked | np.ndarray


def kept(values: np.ndarray, small: int = SMALL_BYTES) -> Kept:
    """Python objects stay in memory."""
    return values if values.nbytes <= small or values.dtype.hasobject else Parked(values)
