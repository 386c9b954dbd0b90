"""COCO's JSON format for boxes."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from proofmark.components.data import limits
from proofmark.components.data.boxes import Annotations
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed, listed, refuse_past

Size = Annotated[float, Field(ge=0)]


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


class _Image(_Entry):
    id: int | str
    file_name: str
    height: int | None = None
    width: int | None = None


class _Annotation(_Entry):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, Size, Size]
    iscrowd: bool | None = False


class _Category(_Entry):
    id: NonNegativeInt
    name: str


class _File(_Entry):
    images: Annotated[list[_Image], Field(min_length=1)]
    annotations: list[_Annotation]
    categories: Annotated[list[_Category], Field(min_length=1)]


class Coco(NamedTuple):
    path: Path
    content: _File

    def image_files(self, folders: Sequence[Path]) -> list[Path]:
        """In the file's order, from whichever of the folders holds each."""
        files = []
        for image in self.content.images:
            name = Path(image.file_name.replace("\\", "/"))
            places = (folder / each for each in (name, name.name) for folder in folders)
            with blamed(f"{self.path} names the image {name}, which cannot be looked up"):
                file = next(filter(Path.is_file, places), None)
            if file is None:
                raise InputError(
                    f"{self.path} names the image {name}, which is not in {listed(folders)}. "
                    "Give the images' folder as data.path, and this file as data.boxes."
                )
            files.append(file)
        return files

    def annotations(self, sizes: Sequence[tuple[int, int]]) -> Annotations:
        """`sizes` are the image files' own."""
        content, names = self.content, {one.id: one.name for one in self.content.categories}
        boxes: dict[str, list[tuple[float, ...]]] = {str(image.id): [] for image in content.images}
        for number, one in enumerate(content.annotations):
            if str(one.image_id) not in boxes or one.category_id not in names:
                raise InputError(
                    f"In {self.path}, annotation {number} is of image {one.image_id} and category "
                    f"{one.category_id}, and one of them is not listed."
                )
            left, top, width, height = one.bbox
            corners = left, top, left + width, top + height
            boxes[str(one.image_id)].append((*corners, one.category_id, bool(one.iscrowd)))
        for image, size in zip(content.images, sizes, strict=True):
            if (image.height or size[0], image.width or size[1]) != size:
                raise InputError(
                    f"{self.path} says that {image.file_name} is {image.height}×{image.width}, but upright it is "
                    f"{size[0]}×{size[1]}. Its boxes would be misplaced: use the image that was labelled."
                )
        images = [np.array(each, float).reshape(-1, 6) for each in boxes.values()]
        if 0 < np.concatenate(images)[:, :4].max(initial=0) <= 1.001:
            raise InputError(
                f"The boxes of {self.path} seem to be shares of the image. COCO's are in pixels."
            )
        scales = ((width, height, width, height, 1, 1) for height, width in sizes)
        return Annotations([each / scale for each, scale in zip(images, scales, strict=True)], names)


def read_coco(path: Path) -> Coco:
    with blamed(f"{path} is not readable JSON"):
        refuse_past(path.stat().st_size, limits.ANNOTATION_BYTES, f"bytes in {path}")
        parsed = json.loads(path.read_bytes())
    try:
        content = _File.model_validate(parsed)
    except ValidationError as error:
        first = error.errors()[0]
        fault = "It must be an object" if first["type"] == "model_type" else first["msg"]
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise InputError(f"{path} is not in COCO's format. At {place}: {fault}.") from error
    refuse_past(len(content.images), limits.IMAGE_FILES, f"images in {path}")
    for kind, entries in (("images", content.images), ("categories", content.categories)):
        ((name, count),) = Counter(str(one.id) for one in entries).most_common(1)
        if count > 1:
            raise InputError(f"In {path}, {count} {kind} have the id {name}.")
    return Coco(path, content)
