"""How the data's samples become the model's input."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from torch import Tensor

from proofmark.components.data.dataset import Dataset
from proofmark.components.errors import InputError
from proofmark.components.models.adapter import Adapter
from proofmark.components.models.conversion import answers
from proofmark.components.models.guards import listed
from proofmark.components.models.settings import Layout, ModelSettings, Normalize
from proofmark.components.models.source import Source


class Fit(NamedTuple):
    layout: Layout
    target: tuple[int, ...]
    """One sample's shape as the model takes it."""


def find_adapter(
    source: Source,
    settings: ModelSettings,
    data: Dataset,
    samples: Tensor,
    run: Callable[[Source, Adapter, Tensor], object] = answers,
) -> Adapter:
    _refuse_preparing_twice(source, settings, data)
    normalize = settings.normalize or _publishers_normalize(source, data)

    def adapter(fit: Fit) -> Adapter:
        bgr = settings.channel_order == "bgr"
        return Adapter(data.shape, fit.target, fit.layout == "channels_last", bgr, normalize)

    fits = [
        fit for fit in _arrangements(data) if settings.layout in (None, fit.layout) or len(data.shape) == 1
    ]
    habit = source.signature.layout
    if (declared := source.signature.shape) is not None:
        return adapter(_only(_declared_fits(fits, declared, data), data, habit))
    failures, working = [], []
    for fit in fits:
        try:
            run(source, adapter(fit), samples[[0, -1, 0]])
            working.append(fit)
        except InputError as failure:
            failures.append(failure)
        if working and data.kind == "image" and len(fit.target) == 3:
            break
    if not working:
        raise failures[0]
    # Torch has one habit for an image's axes, but none for a series or for an image that is flattened.
    return adapter(_only(working, data, habit if len(working[0].target) == 3 else None))


def _refuse_preparing_twice(source: Source, settings: ModelSettings, data: Dataset) -> None:
    """Only an export of `improve` records its input range. Data in that range is already what it takes."""
    as_trained = data.input_range is not None and data.input_range == source.signature.input_range
    if as_trained and (settings.normalize or settings.channel_order == "bgr"):
        raise InputError(
            "This model comes from `improve`, and prepares its inputs itself. "
            "Remove model.normalize and model.channel_order."
        )


def _arrangements(data: Dataset) -> list[Fit]:
    channels, *rest = data.shape
    if not rest:
        return [Fit("channels_first", data.shape)]
    whole = [Fit("channels_first", data.shape), Fit("channels_last", (*rest, channels))]
    flat = [Fit(fit.layout, (prod(data.shape),)) for fit in whole]
    return flat + whole if data.kind == "series" else whole + flat


def _declared_fits(fits: list[Fit], declared: tuple[int | None, ...], data: Dataset) -> list[Fit]:
    def matches(fit: Fit) -> bool:
        same_rank = len(fit.target) == len(declared)
        return same_rank and all(
            want in (None, size) for want, size in zip(declared, fit.target, strict=True)
        )

    def squeezed(shape: tuple[int | None, ...]) -> list[int | None]:
        return [size for size in shape if size != 1]

    target = tuple(size or 1 for size in declared)
    found = list(filter(matches, fits))
    found = found or [Fit(fit.layout, target) for fit in fits if squeezed(fit.target) == squeezed(declared)]
    if not found and data.kind == "table" and prod(target) == data.shape[0]:
        found = [Fit("channels_first", target)]
    if not found:
        shown = ", ".join(str(size or "any") for size in declared)
        raise InputError(
            f"The model takes samples of shape ({shown}), but the data's are {_shape_and_cure(data)}"
        )
    return found


def _shape_and_cure(data: Dataset) -> str:
    if data.kind == "table":
        return f"rows of {data.shape[0]} value(s). Check data.target, features and drop."
    if data.kind == "series":
        return f"{data.shape} as channels and steps. Check data.window, features and model.layout."
    return f"{data.shape} as channels, height and width. Check data.size and model.layout."


def _only(fits: list[Fit], data: Dataset, habit: Layout | None) -> Fit:
    order_matters = 1 < data.shape[0] < prod(data.shape)
    if not order_matters or len({fit.layout for fit in fits}) == 1:
        return fits[0]
    if habit:
        return next(fit for fit in fits if fit.layout == habit)
    raise InputError(
        f"Samples of shape {data.shape} fit the model with their channels first or last. "
        "Set model.layout to channels_first (NCHW) or channels_last (NHWC)."
    )


def _publishers_normalize(source: Source, data: Dataset) -> Normalize | None:
    """The publisher's constants, in the units of the input range."""
    published, (low, high) = source.signature.normalize, data.input_range or (0.0, 1.0)
    return published and Normalize(
        mean=tuple(low + mean * (high - low) for mean in published.mean),
        std=tuple(std * (high - low) for std in published.std),
    )


def input_facts(source: Source, adapter: Adapter) -> dict[str, str]:
    facts = {"Model format": source.format, "Model input": str(adapter.target)}
    if len(adapter.shape) > 1:
        layout = "channels last" if adapter.order else "channels first"
        if len(adapter.target) == 3:
            layout += " (NHWC)" if adapter.order else " (NCHW)"
        facts["Layout"] = layout + (", BGR" if adapter.bgr else "")
    facts["Normalisation"] = "none, or inside the model"
    if adapter.normalize:
        mean, std = (listed(f"{value:.4g}" for value in values) for _, values in adapter.normalize)
        facts["Normalisation"] = f"mean {mean}; std {std}"
    return facts
