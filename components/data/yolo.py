"""YOLO's text labels: a file for each image, and a line for each object."""

from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

import numpy as np

from proofmark.components.data import limits
from proofmark.components.data.boxes import Annotations
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed
from proofmark.components.text_files import read_text
from proofmark.components.yaml_files import read_yaml

NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml", "data.yml")
_OVERHANG = 0.1


def read_yolo(files: Sequence[Path | None], names_file: Path | None) -> Annotations:
    """An image without a file has no objects."""
    names = _names(names_file) if names_file else {}
    images = [_boxes(file) if file else np.zeros((0, 6)) for file in files]
    for file, boxes in zip(files, images, strict=True):
        if names and (unknown := set(boxes[:, 4].astype(int).tolist()) - set(names)):
            raise InputError(f"{file} has the class {min(unknown)}, which {names_file} does not name.")
    return Annotations(images, names)


def names_file_near(folder: Path) -> Path | None:
    """In the labels' folder, or up to two levels above, as in `labels/val` and `val/labels`."""
    places = (place / name for place in (folder, *folder.parents[:2]) for name in NAME_FILES)
    return next(filter(Path.is_file, places), None)


def _lines(file: Path) -> list[str]:
    return read_text(file, limits.YOLO_BYTES)[0].rstrip().splitlines()


def _names(file: Path) -> dict[int, str]:
    if file.suffix not in (".yaml", ".yml"):
        return dict(enumerate(map(str.strip, dropwhile(lambda line: not line.strip(), _lines(file)))))
    with blamed(f"{file} has no readable list of `names`"):
        names = read_yaml(file, as_text=True)["names"]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return {int(number): name.strip() for number, name in pairs}


def _boxes(file: Path) -> np.ndarray:
    boxes = []
    for number, line in enumerate(_lines(file), 1):
        if words := line.partition("#")[0].split():
            try:
                boxes.append(_box(np.array(words, float)))
            except ValueError:
                raise InputError(
                    f"Line {number} of {file} is '{line.strip()[:80]}'. It must be a class number, and then the "
                    "centre's x and y, the width and the height, as shares of the image such as 0.25."
                ) from None
    return np.array(boxes).reshape(-1, 6)


def _box(values: np.ndarray) -> tuple[float, ...]:
    label, rest = values[0], values[1:]
    whole = 0 <= label < 2**24 and label == round(label)
    if not (whole and ((rest >= -_OVERHANG) & (rest <= 1 + _OVERHANG)).all()):
        raise ValueError
    if len(rest) == 4 and (rest[2:] >= 0).all():
        return *(rest[:2] - rest[2:] / 2), *(rest[:2] + rest[2:] / 2), label, 0
    if len(rest) < 6:
        raise ValueError
    outline = rest.reshape(-1, 2)  # A polygon.
    return *outline.min(0), *outline.max(0), label, 0
