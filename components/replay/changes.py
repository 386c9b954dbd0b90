"""Finds what has changed since a run: in its folder, and in the inputs that still exist."""

from __future__ import annotations

import os
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path, PurePath

from proofmark.components.errors import InputError
from proofmark.components.replay.findings import Replay
from proofmark.components.reporting.hashes import UNREAD, InputHash, sha256
from proofmark.components.reporting.stored import StoredRun, digest_of, hash_sections, inside

RESULT = "result.json"


@dataclass(frozen=True)
class Whereabouts:
    """Where a run's inputs are now."""

    moved_to: Path | None = None

    def __call__(self, recorded: str | Path) -> Path:
        """Under `moved_to`, the longest end of the recorded path that exists there. Else the path itself."""
        parts = [part for part in PurePath(str(recorded).replace("\\", "/")).parts if part not in ("/", "..")]
        places = (self.moved_to.joinpath(*parts[at:]) for at in range(len(parts))) if self.moved_to else ()
        return next(filter(os.path.exists, places), Path(recorded))


def check_folder(replay: Replay, run: StoredRun, only: Container[str] | None = None) -> None:
    """`only` names the files to check beside `result.json` and `spec.yaml`."""
    result = run.result
    if result.digest is None and not (result.files or result.spec_sections or result.dossier):
        replay.skip("The folder's own files: it was written without their hashes.")
        return
    if digest_of((run.folder / RESULT).read_bytes()) != result.digest:
        replay.changes[RESULT] = f"{RESULT} has changed."
    files = {name: digest for name, digest in result.files.items() if only is None or name in only}
    check_files(replay, run.folder, files)
    replay.checked["hashes of the folder's files"] += 2
    now = hash_sections(run.spec)
    for key in sorted({key for key, _ in now.items() ^ result.spec_sections.items()}):
        section = key.partition("[")[0]
        replay.changes[f"spec:{key}"] = replay.changes[f"spec:{section}"] = (
            f"{section} has changed in spec.yaml."
        )


def check_files(replay: Replay, folder: Path, hashes: dict[str, str]) -> None:
    for name, recorded in hashes.items():
        replay.checked["hashes of the folder's files"] += 1
        try:
            path = inside(folder, name)
        except InputError as error:
            replay.changes[name] = str(error)
            continue
        if not path.is_file():
            replay.changes[name] = f"{name} is missing."
        elif sha256(path) != recorded:
            replay.changes[name] = f"{name} has changed."


def check_inputs(replay: Replay, run: StoredRun, find: Whereabouts) -> None:
    """An input that is gone is no change: the folder keeps what its evidence needs, or says what it lacks."""
    gone: dict[str, list[str]] = {}
    for one in run.result.inputs:
        path, role = find(one.path), one.role.replace("_", " ")
        expected = {path: one.sha256} if one.files == 1 else _listed(replay, run, one, path)
        present = [file for file in filter(os.path.isfile, expected) if os.access(file, os.R_OK)]
        replay.checked["hashes of the original inputs"] += len(present)
        changed = [file for file in present if sha256(file) != expected[file]]
        if changed or 0 < len(present) < len(expected):
            what = f"file {changed[0]} has changed" if changed else f"folder {path} has lost files"
            replay.changes[f"input:{one.role}"] = replay.changes[f"input:{one.path}"] = f"The {role} {what}."
        elif expected and not present:
            gone.setdefault(role, []).append(one.path)
    for role, paths in gone.items():
        others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        replay.skip(
            f"Whether the original {role} has changed: not found at {paths[0]}{others}. See --inputs."
        )


def _listed(replay: Replay, run: StoredRun, many: InputHash, folder: Path) -> dict[Path, str]:
    listing = inside(run.folder, many.listing_file)
    if not listing.is_file() or sha256(listing) != many.sha256:
        replay.skip(f"Whether {many.path} has changed: the folder has no list of its files.")
        return {}
    lines = listing.read_bytes().decode(errors="surrogateescape").split("\n")
    entries = (line.partition("  ") for line in lines)
    return {folder / name: digest for digest, _, name in entries if name and digest != UNREAD}
