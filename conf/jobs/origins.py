"""How a run's models, data and subjects came from files, so that they have keys and can be made again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from time import time_ns
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from proofmark.components.data.dataset import Dataset
from proofmark.components.data.settings import DataSettings
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import Source
from proofmark.components.subject import Subject
from proofmark.conf.jobs.files import Bundle, digest_of, paths_in, portable
from proofmark.conf.spec import Spec

_LISTS_OF_WORK = ("attacks", "perturbations", "certificates", "properties", "train")
_ABOUT_THE_RUN = ("name", "device", "scale", "requirements", "dossier", "debiai", "audit")
WITHOUT_EFFECT: dict[str, Any] = dict.fromkeys(_LISTS_OF_WORK + _ABOUT_THE_RUN, True) | {"model": {"path"}}
"""What a key leaves out of the spec. A job names its own method, and a model is known by its content."""


class Recipe(BaseModel):
    makes: Literal["model", "data", "subject"]
    key: str
    spec: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    parts: dict[str, Recipe] = {}
    check: str
    """What the result must be on a worker: the digest of its files, or a subject's outline."""


class Origin(NamedTuple):
    recipe: Recipe
    read: tuple[Bundle, ...]
    sent: tuple[Bundle, ...]
    """A worker downloads a published model for itself."""


def outline(subject: Subject) -> str:
    data = subject.data
    return digest_of([data.position.tolist(), list(data.shape), data.classes, subject.problem.kind])


class Origins:
    """Anything that is not registered here, such as a model from Python, has no key and never travels."""

    def __init__(self) -> None:
        # Holding each object keeps its id from being reused.
        self._known: dict[int, tuple[object, Origin]] = {}
        self._began = time_ns()
        self._bundles: dict[tuple[tuple[Path, ...], frozenset[Path]], Bundle] = {}

    def of(self, thing: object) -> Origin | None:
        return self._known[id(thing)][1] if id(thing) in self._known else None

    def bundle(
        self, files: Sequence[Path], read_since: int | None = None, unread: frozenset[Path] = frozenset()
    ) -> Bundle:
        """Files are hashed once, unless they change."""
        known = self._bundles.get((tuple(files), unread))
        if known is None or not known.as_hashed:
            known = self._bundles[tuple(files), unread] = Bundle(files, unread)
        if read_since is not None:
            known.note_reading(read_since)
        return known

    def named_in(self, settings: Any, besides: Sequence[Bundle]) -> Iterator[Bundle]:
        """The further files that dumped settings name, such as a mask, a property or a plugin."""
        for path in dict.fromkeys(paths_in(settings)):
            if path.is_dir():
                if not any(one.folder.is_relative_to(path) for one in besides) and (files := _below(path)):
                    yield self.bundle(files, self._began)
            elif opened := self._data_read_from(path):
                yield from (one for one in opened if one not in besides)
            elif path.is_file() and not any(path in one.files for one in besides):
                yield self.bundle([path], self._began)

    def _data_read_from(self, path: Path) -> list[Bundle]:
        """A table brings the images that it names."""
        data = (origin.read[0] for _, origin in self._known.values() if origin.recipe.makes == "data")
        return [one for one in dict.fromkeys(data) if path in one.files]

    def add_model(self, source: Source, settings: ModelSettings, read_since: int) -> None:
        if source.files:
            published = not isinstance(settings.path, Path)
            files = self.bundle(source.files, None if published else read_since)
            key = digest_of([portable(settings, {"path"}), files.digest])
            recipe = Recipe(makes="model", key=key, settings=portable(settings), check=files.digest)
            self._add(source, recipe, {}, (files,), () if published else (files,))

    def add_data(
        self, data: Dataset, spec: Spec, settings: DataSettings, read_since: int, **parts: object
    ) -> None:
        if data.files:
            files, own = self.bundle(data.files, read_since, data.unread), portable(settings)
            key = digest_of([portable(spec, WITHOUT_EFFECT), own, files.edition])
            recipe = Recipe(makes="data", key=key, spec=portable(spec), settings=own, check=files.digest)
            self._add(data, recipe, parts, (files,), (files,))

    def add_subject(self, subject: Subject, spec: Spec, source: Source, data: Dataset) -> None:
        if subject.model.random and subject.data.labels == "predicted":
            return  # Made again, it would have other labels.
        check = outline(subject)
        key = digest_of([portable(spec, WITHOUT_EFFECT), check])
        recipe = Recipe(makes="subject", key=key, spec=portable(spec), check=check)
        self._add(subject, recipe, {"source": source, "data": data}, (), ())
        if (origin := self.of(subject)) and subject.data is not data:
            checked = Recipe(makes="data", key=digest_of(origin.recipe.key), check="")
            self._add(subject.data, checked, {"subject": subject}, (), ())

    def _add(
        self,
        thing: object,
        recipe: Recipe,
        parts: dict[str, object],
        read: tuple[Bundle, ...],
        sent: tuple[Bundle, ...],
    ) -> None:
        for name, part in parts.items():
            if part is None:
                continue
            if (origin := self.of(part)) is None:
                return
            recipe.parts[name] = origin.recipe
            recipe.key = digest_of([recipe.key, name, origin.recipe.key])
            read, sent = read + origin.read, sent + origin.sent
        self._known[id(thing)] = thing, Origin(recipe, read, sent)


def _below(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file())
