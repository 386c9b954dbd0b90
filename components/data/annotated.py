"""Image files with masks or boxes: where those are, and which belongs to which image."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from proofmark.components.data.boxes import with_boxes
from proofmark.components.data.coco import read_coco
from proofmark.components.data.dataset import Dataset
from proofmark.components.data.image_folders import files_in
from proofmark.components.data.images import IMAGE_SUFFIXES, from_image_files
from proofmark.components.data.masks import with_mask_files
from proofmark.components.data.request import Request
from proofmark.components.data.yolo import NAME_FILES, names_file_near, read_yolo
from proofmark.components.errors import InputError
from proofmark.components.models.guards import listed

_MASK_ENDING = re.compile(r"[_.-](mask|label|seg|gt|segmentation)$")


class Layout(NamedTuple):
    form: Literal["masks", "yolo", "coco"]
    images: tuple[Path, ...]
    labels: Path


def find_layout(paths: Sequence[Path], request: Request) -> Layout | None:
    """As the settings say, or else as the folders are customarily named."""
    settings, path, problem = request.settings, paths[0], request.problem
    if path.suffix.lower() == ".json" and path.is_file():
        if len(paths) > 1 or settings.boxes or settings.masks:
            raise InputError(f"{path} brings its own images and boxes, so give it alone.")
        near = (path.parent / "images", path.parent, path.parents[:2][-1] / path.stem.rpartition("_")[2])
        return Layout("coco", tuple(filter(Path.is_dir, near)), path)
    if not all(map(Path.is_dir, paths)):
        return None
    if settings.labels and problem in ("segmentation", "detection", "counting"):
        raise InputError("data.labels is for .npy samples. With a folder, set data.masks or data.boxes.")
    if named := settings.masks or settings.boxes:
        if not named.exists():
            raise InputError(f"{named} does not exist.")
        return Layout(
            "masks" if settings.masks else "yolo" if named.is_dir() else "coco", tuple(paths), named
        )
    if len(paths) > 1 or problem in ("classification", "regression", "similarity"):
        return None
    images = path / "images" if (path / "images").is_dir() else path
    has_classes = images == path and any(each.is_dir() and each.name[0] != "." for each in path.iterdir())
    found = [] if has_classes and not problem else _customary(images, path)
    wanted = [one for one in found if not problem or (one.form == "masks") == (problem == "segmentation")]
    if len(wanted) > 1:
        raise InputError(
            f"The labels of {images} may be {listed(one.labels for one in wanted)}. "
            "Name them in data.masks or data.boxes."
        )
    return wanted[0] if wanted else None


def _customary(images: Path, given: Path) -> list[Layout]:
    """`images`, or a folder in it such as `images/val`, has its like in `masks` or `labels`."""
    top = next((folder for folder in (images, images.parent) if folder.name == "images"), None)
    files = sorted(top.parent.glob("*.json") if top == images else given.glob("*coco.json"))
    found = [Layout("coco", (images, images.parent), file) for file in files if _is_coco(file)]
    for name in ("masks", "labels", "annotations") if top else ():
        assert top is not None
        folder = top.parent / name / images.relative_to(top)
        endings = {file.suffix.lower() for file in files_in(folder)} if folder.is_dir() else set()
        if endings & set(IMAGE_SUFFIXES) or (name == "labels" and ".txt" in endings):
            found.append(Layout("masks" if endings & set(IMAGE_SUFFIXES) else "yolo", (images,), folder))
        elif ".json" in endings:
            found += [Layout("coco", (images,), file) for file in sorted(folder.glob("*.json"))]
    return found


def _is_coco(file: Path) -> bool:
    return bool(re.search("instances|annotations|coco|labels", file.stem.lower()))


def read_annotated(layout: Layout, request: Request) -> Dataset:
    if layout.form == "coco":
        coco = read_coco(layout.labels)
        data, _ = _images(coco.image_files(layout.images), layout, request)
        assert data.placement is not None
        annotations = coco.annotations([data.placement(at).own for at in range(len(data))])
        return with_boxes(
            replace(data, files=(*data.files, coco.path)), annotations, request.settings.objects
        )
    if not layout.labels.is_dir():
        raise InputError(f"{layout.labels} must be a folder, with a mask for each image.")
    files, labels = _paired(layout)
    data, folders = _images(files, layout, request)
    missing = [file for file, label in zip(files, labels, strict=True) if label is None]
    if len(missing) == len(files) or (missing and layout.form == "masks"):
        raise InputError(
            f"{layout.labels} has no {'mask' if layout.form == 'masks' else '.txt file'} for {missing[0]}"
            f"{f' and {len(missing) - 1:,} more' * (len(missing) > 1)}. It must be named as its image is."
        )
    if layout.form == "masks":
        return with_mask_files(data, [*filter(None, labels)], folders, request.settings)
    names = names_file_near(layout.labels)
    data = replace(data, files=(*data.files, *filter(None, [*labels, names])))
    note = f"{len(missing):,} image(s) have no label file, and so no objects: {listed(missing, 3)}."
    data = data.noting(warnings=[note] if missing else [])
    return with_boxes(data, read_yolo(labels, names), request.settings.objects)


def _images(files: list[Path], layout: Layout, request: Request) -> tuple[Dataset, np.ndarray]:
    """Also each image's folder. Samples are drawn and split in proportion to the folders."""
    folders = np.array(["" if file.parent in layout.images else file.parent.name for file in files])
    data = from_image_files(files, None, request, whole=True)
    groups = {"folder": folders} if "folder" in request.settings.groups else {}
    return replace(data, y=np.unique(folders, return_inverse=True)[1], groups=groups), folders


def _paired(layout: Layout) -> tuple[list[Path], list[Path | None]]:
    """An image's label has its name, in the same subfolder or where either side has no subfolders."""
    endings = IMAGE_SUFFIXES if layout.form == "masks" else (".txt",)
    found = [file for file in files_in(layout.labels) if file.suffix.lower() in endings]
    if layout.labels in layout.images and layout.form == "masks":
        found = [file for file in found if _MASK_ENDING.search(file.stem.lower())]
    by_name = defaultdict(list)
    for label in (file for file in found if file.name not in NAME_FILES):
        for name in {label.stem.lower(), _MASK_ENDING.sub("", label.stem.lower())}:
            by_name[name].append(label)
    taken = set(found)
    images = [
        (file, file.parent.relative_to(folder))
        for folder in layout.images
        for file in files_in(folder)
        if file.suffix.lower() in IMAGE_SUFFIXES and file not in taken
    ]
    if not images:
        raise InputError(
            f"{listed(layout.images)} holds no images. These are read: {' '.join(IMAGE_SUFFIXES)}."
        )
    owners: dict[Path, Path] = {}
    for file, place in images:
        named = by_name[file.stem.lower()] or by_name[file.name.lower()]
        beside = [label for label in named if label.parent == layout.labels / place]
        flat = [label for label in named if label.parent == layout.labels or not place.parts]
        if len(labels := beside or flat) > 1:
            raise InputError(f"{file} may be labelled by {listed(labels)}. Keep one of them.")
        if labels and owners.setdefault(labels[0], file) != file:
            raise InputError(
                f"{labels[0]} may belong to {owners[labels[0]]} or to {file}. Rename one of them."
            )
    label_of = {file: label for label, file in owners.items()}
    return [file for file, _ in images], [label_of.get(file) for file, _ in images]
