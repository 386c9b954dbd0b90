"""The dossier as it is being written: its files, and what all records share."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any, get_args

from onnx import ModelProto

from proofmark.components.dossier.frozen import Frozen
from proofmark.components.dossier.manifest import DOSSIER, Goal
from proofmark.components.dossier.settings import DossierSettings
from proofmark.components.verification.questions import Question
from proofmark.components.verification.records import Comparison, ModelRecord, PropertyRecord, Result, product

MOST_SHOWN = 100
"""Records of one goal on the dossier's page."""
_WORST_FIRST = ("undetermined", "falsified", "proven")


@dataclass
class Filing:
    folder: Path
    """The run folder."""
    settings: DossierSettings
    version_hash: str | None
    preprocessing: dict[str, Any]
    goals: list[Goal] = field(default_factory=list)
    shown: list[list[PropertyRecord]] = field(default_factory=list)
    instances: list[tuple[str, str, str]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    _exports: dict[str, tuple[Frozen, str]] = field(default_factory=dict)

    @property
    def recorded_by(self) -> str:
        return f"{self.settings.recorded_by}, with {product()}" if self.settings.recorded_by else product()

    def stem(self, name: str) -> str:
        """For the files of the next goal: distinct, and safe on any file system."""
        return f"{len(self.goals) + 1:03}-{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:60].rstrip('.')}"

    def path(self, name: str) -> Path:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def export(self, proto: ModelProto, stem: str, preprocessing: str | dict) -> tuple[Frozen, ModelRecord]:
        """Save a model, once for all its goals."""
        content = proto.SerializeToString()
        digest = sha256(content).hexdigest()
        if digest not in self._exports:
            name = f"{DOSSIER}/models/{stem}.onnx"
            if (self.folder / name).exists():
                name = f"{DOSSIER}/models/{stem}-{len(self._exports) + 1}.onnx"
            self.path(name).write_bytes(content)
            self._exports[digest] = Frozen(proto), name
        frozen, name = self._exports[digest]
        return frozen, ModelRecord(
            version_hash=self.version_hash or digest,
            exported_file=name,
            exported_file_hash=digest,
            preprocessing=preprocessing,
        )

    def add_instance(self, model: ModelRecord, vnnlib: str, timeout: float) -> None:
        onnx, vnnlib = (str(name).removeprefix(f"{DOSSIER}/") for name in (model.exported_file, vnnlib))
        self.instances.append((onnx, vnnlib, f"{timeout:g}"))

    def add_goal(
        self,
        name: str,
        question: Question,
        frozen: Frozen | None,
        records: Iterator[list[PropertyRecord]],
        **about: Any,
    ) -> None:
        """Write the records, a batch at a time, with their log and table rows. `about` are fields of `Goal`."""
        stem, results, comparison = self.stem(name), Counter[str](), Counter[str]()
        file, log = f"{DOSSIER}/records/{stem}.jsonl", f"{DOSSIER}/logs/{stem}.log"
        shown: list[PropertyRecord] = []
        first, *_ = opening = next(records)
        for batch in chain([opening], records):
            self._append_lines(file, (one.model_dump_json() for one in batch))
            self._append_lines(log, (line for one in batch for line in _log(one)))
            append_table(self.path(f"{DOSSIER}/regions.csv"), list(map(_region_row, batch)))
            self.errors += [f"{one.property_id}: {one.error}" for one in batch if one.error]
            shown = sorted(shown + batch, key=lambda one: _WORST_FIRST.index(one.result))[:MOST_SHOWN]
            results.update(one.result for one in batch)
            comparison.update(one.declared_level_comparison for one in batch)
        self.shown.append(shown)
        self.goals.append(
            Goal(
                name=name,
                question=question.model_dump(mode="json"),
                reason=_reason(question, first),
                nodes=len(frozen.proto.graph.node) if frozen else None,
                weights=frozen.weights if frozen else None,
                model=first.model,
                results={word: results[word] for word in get_args(Result)},
                comparison={word: comparison[word] for word in get_args(Comparison)},
                triggers=_triggers(first),
                records=file,
                log=log,
                **about,
            )
        )

    def _append_lines(self, name: str, lines: Iterable[str]) -> None:
        with self.path(name).open("a", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.writelines(f"{line}\n" for line in lines)


def append_table(path: Path, rows: Sequence[dict[str, object]]) -> None:
    """As a spreadsheet opens it: marked as UTF-8, and with no text that it would take for a formula."""
    new = not path.exists()
    with path.open("a", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([list(rows[0])] * new)
        writer.writerows(map(inert, row.values()) for row in rows)


def inert(cell: object) -> object:
    starts_formula = isinstance(cell, str) and re.match(r"[\t\r]|\s*[=+\-@]", cell)
    return f"'{cell}" if starts_formula else cell


def _log(record: PropertyRecord) -> list[str]:
    seconds = record.verifier.run_time_s
    took = "" if seconds is None else f" after {seconds:.3f} s"
    example = record.counterexample
    where = [f"counterexample: {example.input or example.file}"] if example.input or example.file else []
    head = f"{record.property_id!r}: {record.result}{took}, limit {record.verifier.time_limit_s:g} s"
    return [head, *(f"  {line}" for line in (*record.run_log, *where))]


def _region_row(record: PropertyRecord) -> dict[str, object]:
    region = record.region
    return {
        "property_id": record.property_id,
        "goal": record.goal,
        "centre": f"sample {region.sample}"
        if region.sample is not None
        else values_in_brief(region.centre_sample),
        "norm": region.norm,
        "half_width": region.half_width if region.sample is not None else width_in_brief(region.half_width),
        "output_condition": region.output_condition,
        "result": record.result,
        "declared_level_comparison": record.declared_level_comparison,
        "comparison_reason": record.comparison_reason,
        "property_file": region.property_file,
        "property_hash": region.property_hash,
        "note": record.error or region.note,
    }


def values_in_brief(values: list[float] | None, most: int = 12) -> str:
    if values is None:
        return "not one whole box"
    rest = f", … {len(values):,} values" if len(values) > most else ""
    return f"({', '.join(f'{value:.6g}' for value in values[:most])}{rest})"


def width_in_brief(widths: float | list[float] | None) -> str:
    if isinstance(widths, list):
        return f"{min(widths):.6g} to {max(widths):.6g}"
    return "" if widths is None else f"{widths:.6g}"


def _reason(question: Question, record: PropertyRecord) -> str:
    summary = " ".join((type(question.verifier).__doc__ or "").split("\n\n")[0].split())
    chosen = "The default method." if question.method == "auto" else "The spec names it."
    reach = {
        "complete": "Given the time, it decides this network on this region.",
        "incomplete": "It may leave a true property undetermined.",
        "probabilistic": "It gives no proof.",
    }
    return " ".join(filter(None, (chosen, summary, reach[record.verifier.method])))


def _triggers(record: PropertyRecord) -> list[str]:
    model, region = record.model, record.region
    triggers = [
        f"Any change to the weights (version {model.version_hash or 'without a hash'}).",
        "Any change to the preprocessing: the input range, normalisation constants, input order or clipping.",
        f"Any change to the property file ({region.property_hash})."
        if region.sample is None
        else "Any change to the norm, budget, tolerance or constraints. A changed sample voids its own record.",
        "A change to the declared level voids only the comparison with it.",
    ]
    if model.exported_file:
        triggers.insert(1, f"Any change to {model.exported_file} ({model.exported_file_hash}).")
    return triggers
