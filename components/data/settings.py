"""The spec's `data:` section, which `train.data` shares."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from proofmark.components.models.settings import AnyLayout, Name, Names
from proofmark.components.settings import AnyCase, DataKind, Number, OneOrMany, Settings, SpecPath

Grouping = Literal["class", "group", "time"]


def _square(size: Any) -> Any:
    return (size, size) if isinstance(size, int) else size


class Split(Settings):
    """One side of a split, so that one file serves as both training and test set."""

    take: Annotated[Literal["train", "test"], AnyCase]
    share: Annotated[Number, Field(gt=0, lt=1)] = 0.2
    """The test side's share."""
    seed: NonNegativeInt = 0
    """Apart from the spec's seed, so that a later run meets the same test set."""


class Window(Settings):
    """Cuts a table, whose rows are steps in time, into series."""

    length: PositiveInt
    horizon: NonNegativeInt = 1
    """How many steps after the window are the target. With 0, the target is in the window's last row."""
    stride: PositiveInt = 1


class DataSettings(Settings):
    path: Annotated[tuple[SpecPath, ...], Field(min_length=1), OneOrMany] | None = None
    """A file, a list of files or a folder of images."""
    labels: SpecPath | None = None
    """For `.npy` samples: the `.npy` file of their labels."""
    kind: Annotated[DataKind, AnyCase] | None = None
    """Found from the data unless given."""
    layout: AnyLayout | None = None
    """Where an array holds its channels. Needed only when its shape does not tell."""

    limit: PositiveInt | None = None
    """Take the first n samples."""
    sample: PositiveInt | None = None
    """Draw n samples."""
    sample_by: Annotated[Grouping, AnyCase] = "class"
    """Draw in proportion to the classes, by whole groups, or evenly over time."""
    split: Split | None = None
    split_by: Annotated[Grouping, AnyCase] | None = None
    """Also governs the validation split. Unless given: time if there is one, else group, else class."""
    groups: Names = ()
    """Columns, or arrays of an `.npz`, whose subgroups are reported."""
    keep_together: Name | None = None
    """The column or array that names each sample's group, such as a patient. No window crosses groups."""
    time: Annotated[Names, Field(max_length=2)] = ()
    """The column or array of dates or steps; or a column of dates and a column of the hour or time of day."""

    size: (
        Annotated[
            tuple[PositiveInt, PositiveInt],
            BeforeValidator(_square, json_schema_input_type=int | tuple[int, int]),
        ]
        | None
    ) = None
    """Resize images to [height, width]. Image files take the model's size unless given."""
    channels: Literal[1, 3] | None = None
    """Read image files as grey or as colour. The model's channels unless given."""
    image: Name | None = None
    """A table's column of image paths. Found by the paths' endings unless given."""

    text: Name | None = None
    """A table's column of sentences. Found by itself for a text model."""

    fit: Annotated[Literal["stretch", "pad"], AnyCase] | None = None
    """How image files reach the common size. `pad` keeps their proportions, and fills the right and bottom."""
    masks: SpecPath | None = None
    """The folder of masks, each named as its image is."""
    mask_values: Annotated[Literal["indices", "binary", "folders"], AnyCase] | Names | None = None
    """What a mask's values mean, or each class's grey value or '#rrggbb'. Found from the masks unless given."""
    boxes: SpecPath | None = None
    """A COCO JSON file, or the folder of YOLO text labels."""
    objects: Names = ()
    """The classes to detect or count. All unless given."""
    gallery: Annotated[tuple[SpecPath, ...], Field(min_length=1), OneOrMany] | None = None
    """For similarity: the samples that are searched. Without it, each sample is looked up among the others."""

    target: Names = ()
    """A table's column of labels, or its columns of values."""
    features: Names = ()
    """The input columns in the model's order. Every other column, in the file's order, unless given."""
    drop: Names = ()
    categorical: Names = ()
    """Columns that hold categories although they look like numbers."""
    continuous: Names = ()
    """Columns that may take any value although the file holds only whole numbers."""
    categories: dict[Name, Names] = Field(default_factory=dict)
    """A column's categories in the model's order. Sorted unless given."""
    categories_as: Annotated[Literal["one_hot", "codes"], AnyCase] | None = None
    """Whichever fits the model's width unless given."""
    missing: Annotated[Literal["median", "drop", "refuse"], AnyCase] = "median"
    """What to do about a missing number."""
    window: Window | None = None
    header: bool | None = None
    """Whether the table names its columns. Without names they are 0, 1, 2 and so on."""
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    """Such as `%d/%m/%Y`."""
    encoding: str = "utf-8-sig"
    sheet: Name | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.limit and self.sample:
            raise ValueError("give limit (the first n) or sample (n drawn), not both")
        if self.masks and self.boxes:
            raise ValueError("give masks or boxes, not both")
        ways = (self.sample_by, self.split_by)
        if "group" in ways and not self.keep_together:
            raise ValueError("sampling or splitting by group needs keep_together")
        if "time" in ways and not (self.time or self.window):
            raise ValueError("sampling or splitting by time needs time")
        if leaked := set(self.target) & set(self.features) if not self.window else None:
            raise ValueError(f"'{min(leaked)}' is both the target and a feature")
        return self
