"""Opening what a stored run's spec names, wherever it now lies, and only if it is what the run read."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from proofmark.components.data.dataset import Dataset
from proofmark.components.errors import InputError
from proofmark.components.models.load import Source, open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.replay.changes import Whereabouts
from proofmark.components.reporting.hashes import hash_files
from proofmark.components.reporting.originals import Originals
from proofmark.components.reporting.stored import StoredRun, inside, read_spec
from proofmark.components.settings import PLAIN_PROBLEMS
from proofmark.components.subject import Subject
from proofmark.conf.intake import data_of, for_own_model, subject_of
from proofmark.conf.spec import Spec
from proofmark.conf.spec_file import load_spec

_SECTIONS = ("seed", "problem", "tolerance", "model", "data", "constraints")
"""Those that say what the model and the data are. Checking them runs no code."""
_PREPROCESSING = ("normalize", "input_range", "channel_order", "layout")


class Reopener:
    """Whatever cannot be opened raises `InputError` with the reason."""

    def __init__(self, run: StoredRun, find: Whereabouts, trust_code: bool) -> None:
        self._run, self._find, self._trust_code = run, find, trust_code

    @cached_property
    def spec(self) -> Spec:
        content = {
            name: self._relocated(self._run.spec[name]) for name in _SECTIONS if name in self._run.spec
        }
        return load_spec(content | {"device": "cpu"})

    @cached_property
    def source(self) -> Source:
        """The spec's own model."""
        path, recorded = (
            self.spec.model.path,
            [one.path for one in self._run.result.inputs if one.role == "model"],
        )
        if not recorded:
            raise InputError("The model came from Python, so it has no file.")
        settings = self.spec.model
        if isinstance(path, str):  # A name is followed only if its files are here already.
            if not all(self._find(one).exists() for one in recorded):
                raise InputError(f"The files of {path} are not on this machine.")
            if path.startswith("models:/"):
                settings = settings.model_copy(update={"path": self._find(recorded[0])})
        source = open_model(settings, trust_code=self._trust_code)
        self._require_same("model", source.files)
        return source

    def subject(self, model_file: str | None, originals: Originals | None) -> Subject:
        """With the run's own export if it names one, and on the saved samples if they suffice."""
        spec = self.spec
        if model_file is None:
            source = self.source
        else:
            settings = ModelSettings(
                path=inside(self._run.folder, model_file), input_range=spec.model.input_range
            )
            source, spec = open_model(settings, trust_code=False), spec.model_copy(update={"model": settings})
        if originals is not None and originals.problem in PLAIN_PROBLEMS:
            data, spec = originals.data, spec.model_copy(update={"problem": originals.problem})
        else:
            data = self._data(spec, source)
        return subject_of(spec if model_file is None else for_own_model(spec, data), source, data)[0]

    def changed_preprocessing(self) -> list[str]:
        """The keys of `model` that the user's own spec now gives otherwise, if it still names this model."""
        if self._run.result.spec_file is None:
            return []
        path = self._find(self._run.result.spec_file).resolve()
        try:
            now = ModelSettings.model_validate(
                read_spec(path.parent, path.name).get("model"), context={"folder": path.parent}
            )
            then = self.spec.model
        except (InputError, ValueError):  # It is gone, or in the middle of an edit.
            return []
        changed = [key for key in _PREPROCESSING if getattr(now, key) != getattr(then, key)]
        return changed if now.path == then.path else []

    def _data(self, spec: Spec, source: Source) -> Dataset:
        if not self._run.hashes("data"):
            raise InputError("The data came from Python, so it has no file.")
        data = data_of(spec, spec.data, source)
        self._require_same("data", data.files, data.unread)
        return data

    def _require_same(self, role: str, files: Sequence[Path], unread: frozenset[Path] = frozenset()) -> None:
        """The first folders of format 1 have the hashes of the unread files too."""
        found = ({one.sha256 for one in hash_files(role, files, skipped)} for skipped in (unread, ()))
        if not any(each <= set(self._run.hashes(role)) for each in found):
            raise InputError(f"The {role} that the spec names is not the one that the run read.")

    def _relocated(self, value: Any) -> Any:
        """A stored spec's paths are absolute."""
        if isinstance(value, dict):
            return {key: self._relocated(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._relocated, value))
        if not isinstance(value, str) or not Path(value).is_absolute():
            return value
        file, code, name = value.partition(".py:")
        return f"{self._find(f'{file}.py')}:{name}" if code else str(self._find(value))


def load_plugins(run: StoredRun, moved_to: Path | None = None) -> None:
    """Within `trusting(True)`: those of a stored run that are at hand, for their metrics and verifiers."""
    find = Whereabouts(moved_to)
    places = [str(find(place)) if place.endswith(".py") else place for place in run.spec.get("plugins", ())]
    load_spec({"plugins": [place for place in places if not place.endswith(".py") or Path(place).is_file()]})
