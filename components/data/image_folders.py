"""Finding the images in folders, whose names are their classes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from proofmark.components.data import limits
from proofmark.components.data.dataset import Dataset
from proofmark.components.data.images import IMAGE_SUFFIXES, from_image_files
from proofmark.components.data.request import Request
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed, listed, refuse_past

_SIDES = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def read_image_folders(folders: Sequence[Path], request: Request) -> Dataset:
    """Images in a folder for each class, or without labels directly in the folder."""
    files: list[Path] = []
    classes: list[str] = []
    stray: list[str] = []
    nested = False
    for folder in folders:
        for file in files_in(folder):
            parts = file.parts[len(folder.parts) :]
            if file.suffix.lower() in IMAGE_SUFFIXES:
                files.append(file)
                classes.append(parts[0] if len(parts) > 1 else "")
                nested |= len(parts) > 2
            else:
                stray.append(file.name)
    if not files:
        raise InputError(f"{listed(folders)} holds no images. These are read: {' '.join(IMAGE_SUFFIXES)}.")
    if nested and {name.lower() for name in classes if name} <= _SIDES:
        sides = listed(sorted(set(classes) - {""}))
        raise InputError(
            f"{listed(folders)} holds the folders {sides}, which are no classes. Name one of them."
        )
    labels = np.array(classes) if any(classes) else None
    if labels is not None:
        stray += [file.name for file, name in zip(files, classes, strict=True) if not name]
        files, labels = [files[row] for row in np.flatnonzero(labels)], labels[labels != ""]
    notes = []
    if stray:
        notes.append(f"Left out {len(stray):,} file(s) that are no images of a class: {listed(stray, 3)}.")
    if nested:
        notes.append(
            f"The folders {listed(sorted(set(classes) - {''}), 5)} are taken as classes, though they hold "
            "further folders. If those are the classes, point data.path one level down."
        )
    data = from_image_files(files, labels, request).noting(warnings=notes)
    if labels is not None and "folder" in request.settings.groups:
        return replace(data, groups={"folder": labels})
    return data


def files_in(folder: Path) -> list[Path]:
    found = list(islice(_walk(folder), limits.IMAGE_FILES + 1))
    refuse_past(len(found), limits.IMAGE_FILES, f"files in {folder}")
    return found


def _walk(folder: Path, depth: int = 0) -> Iterator[Path]:
    refuse_past(depth, limits.FOLDER_DEPTH, f"levels of folders down to {folder}")
    with blamed(f"{folder} cannot be listed"), os.scandir(folder) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing)
    for name, is_folder in entries:
        if not name.startswith((".", "__MACOSX")):
            yield from _walk(folder / name, depth + 1) if is_folder else [folder / name]
