"""Series cut from rows that follow each other in time."""

from dataclasses import replace

import numpy as np

from proofmark.components.data import limits
from proofmark.components.data.dataset import Dataset, Structure, Target
from proofmark.components.data.settings import Window
from proofmark.components.errors import InputError
from proofmark.components.models.guards import refuse_past


def cut_windows(rows: Dataset, window: Window, keep: np.ndarray) -> Dataset:
    """No window crosses a group, a gap in time or a row that is not to be kept."""
    if rows.kind != "table":
        raise InputError("data.window needs a table of numbers.")
    refuse_past(window.length * rows.shape[0], limits.SAMPLE_VALUES, "values in each window")
    order, time, group = _in_order(rows)
    starts, broken = _starts(time, group, keep[order], window)
    refuse_past(len(starts) * window.horizon, limits.WINDOW_TARGETS, "targets in all the windows")
    last = starts + window.length - 1
    ahead = last[:, None] + (np.arange(1, window.horizon + 1) if window.horizon else 0)

    def read(positions: np.ndarray) -> np.ndarray:
        steps = order[starts[positions, None] + np.arange(window.length)]
        return np.ascontiguousarray(rows.read(steps.ravel()).reshape(*steps.shape, -1).transpose(0, 2, 1))

    data = replace(
        rows,
        kind="series",
        shape=(rows.shape[0], window.length),
        position=np.arange(len(starts)),
        y=rows.y[order[ahead]].reshape(len(starts), -1),
        read=read,
        targets=_ahead([one.channel for one in rows.targets], window.horizon) or rows.targets,
        groups={name: values[order[last]] for name, values in rows.groups.items()},
        structure=Structure(group=group[last], time=time[ahead[:, 0]], until=time[ahead[:, -1]]),
    )
    skipped = f"; {broken:,} that would cross a gap are left out" if broken else ""
    return data.noting(
        {"Windows": f"{len(starts):,} of {window.length} steps, horizon {window.horizon}{skipped}"}
    )


def flat_targets(data: Dataset) -> Dataset:
    """A forecast's targets with axes of steps and channels, as a row for each sample."""
    if data.kind not in ("series", "table") or data.y.ndim != 3 or data.y.dtype.kind not in "iuf":
        return data
    count, first, second = data.y.shape
    # Where its shape allows, `y` is laid out as `x` is.
    like_x = data.kind == "series" and not data.channels_last
    by_channel = like_x and (data.shape[0] == first < second or (first == second and data.shape[0] > 1))
    steps, channels = (second, first) if by_channel else (first, second)
    targets = _ahead([str(channel) for channel in range(channels)], steps)
    if by_channel:
        targets = tuple(sorted(targets, key=lambda one: int(one.channel)))
    return replace(data, y=data.y.reshape(count, -1), targets=targets)


def _ahead(channels: list[str], steps: int) -> tuple[Target, ...]:
    return tuple(Target(channel, step) for step in range(1, steps + 1) for channel in channels)


def _in_order(rows: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows sorted by group and time, with each one's time and group."""
    time, names = rows.structure.time, rows.structure.group
    group = np.zeros(len(rows), int) if names is None else np.unique(names, return_inverse=True)[1]
    order = np.lexsort((rows.position if time is None else time, group))
    group = group[order]
    return order, rows.position - np.searchsorted(group, group) if time is None else time[order], group


def _starts(time: np.ndarray, group: np.ndarray, keep: np.ndarray, window: Window) -> tuple[np.ndarray, int]:
    """The first row of each unbroken window, and how many windows a gap breaks."""
    steps, same_group = np.diff(time), np.diff(group) == 0
    if (same_group & (steps == 0)).any():
        raise InputError(
            "Two rows have the same time. Add the column of hours to data.time, or name the column that "
            "tells several series apart in data.keep_together."
        )
    # The slack lets months of different lengths follow each other.
    usual = np.median(steps[same_group]) if same_group.any() else 0
    joined = same_group & (steps <= 1.5 * usual) & keep[1:] & keep[:-1]
    run, span = np.concatenate([[0], np.cumsum(~joined)]), window.length + window.horizon - 1
    starts = np.arange(max(0, len(time) - span))
    within = (starts - np.searchsorted(group, group[starts])) % window.stride == 0
    starts = starts[within & (group[starts] == group[starts + span])]
    whole = (run[starts] == run[starts + span]) & keep[starts]
    if not whole.any():
        raise InputError(
            f"No {span + 1} rows follow each other without a gap in time. Shorten data.window, "
            "or omit data.time to take the rows as evenly spaced."
        )
    return starts[whole], int((~whole).sum())
