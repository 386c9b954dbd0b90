"""Decides a VNN-LIB property of an ONNX model."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from time import perf_counter

import numpy as np
import onnx
import torch
from torch import Tensor

from proofmark.components.errors import InputError, Unsupported
from proofmark.components.models.onnx_runtime import OnnxRuntime
from proofmark.components.verification.bounds.intervals import interval_bounds
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.cores import cores_for
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.decision import decide
from proofmark.components.verification.fidelity import PROBABILITY_TIE, cushion, probes
from proofmark.components.verification.formulas import Case, Constraint
from proofmark.components.verification.graph.importer import Imported, declared_shape, import_onnx
from proofmark.components.verification.graph.network import Network
from proofmark.components.verification.questions import Property
from proofmark.components.verification.records import (
    RESULTS,
    Counterexample,
    PropertyRecord,
    RegionRecord,
    VerifierRecord,
    product,
)
from proofmark.components.verification.specification import Box, Specification
from proofmark.components.verification.task import Outcome, Task, Verdict
from proofmark.components.verification.verifier import Verifier
from proofmark.components.verification.vnnlib import MOST_CONSTRAINTS, read_vnnlib
from proofmark.components.verification.witnesses import Replayer

Replay = Callable[[np.ndarray], np.ndarray]
_CASES_AT_ONCE = 1000
_UNDERFLOW = 80
INVERTED = (
    "hint: even the centre of the region violates the property. "
    "A VNN-LIB file must describe the bad outcome; check that it does not assert the good one"
)


def preflight(proto: onnx.ModelProto) -> None:
    """Raise `Unsupported` if the verifier cannot take the model."""
    *per_sample, whole = _shapes(proto)
    for shape in per_sample:
        with suppress(Unsupported):
            import_onnx(proto, shape)
            return
    import_onnx(proto, whole)


def _shapes(proto: onnx.ModelProto) -> list[tuple[int, ...]]:
    """What X_i may index: one sample, if the first axis is a fixed batch size, or else the whole input."""
    declared = declared_shape(proto)
    return [(1, *declared[1:]), declared] if len(declared) > 1 and declared[0] > 1 else [declared]


def check_property(
    question: Property,
    proto: onnx.ModelProto,
    replay: Replay | None = None,
    device: str = "cpu",
    specification: Specification | None = None,
) -> PropertyRecord:
    """`replay` runs the user's original model on a batch in the file's layout; by default, onnxruntime does."""
    specification = specification or read_vnnlib(question.vnnlib)
    question.verifier.prepare(specification.varying)
    began, deadline = perf_counter(), Deadline.after(question.timeout)
    case = Instance.of(specification, proto, replay, device)
    outcome, log = case.decide(question.verifier, deadline)
    complete = question.verifier.complete and case.imported.network.piecewise_linear
    return PropertyRecord(
        property_id=question.property_id,
        goal=question.goal,
        region=_region_record(specification),
        verifier=VerifierRecord(
            name=f"{product()} ({question.method})",
            method="complete" if complete else "incomplete",
            time_limit_s=question.timeout,
            run_time_s=perf_counter() - began,
            answer=outcome.verdict,
        ),
        result=RESULTS[outcome.verdict],
        counterexample=outcome.witness or Counterexample(),
        run_log=[*log, f"result: {outcome.verdict}"],
        recorded_by=product(),
    )


@dataclass(frozen=True)
class Instance:
    """A property and a model that fit each other."""

    specification: Specification
    imported: Imported
    replay: Replay
    device: str

    @classmethod
    def of(
        cls, specification: Specification, proto: onnx.ModelProto, replay: Replay | None, device: str
    ) -> "Instance":
        declared = declared_shape(proto)
        shape = next((shape for shape in _shapes(proto) if prod(shape) == specification.inputs), None)
        if shape is None:
            raise InputError(
                f"{specification.path} declares {specification.inputs} inputs, but the model takes {prod(declared)}."
            )
        imported = import_onnx(proto, shape, device)
        if specification.outputs > imported.network.outputs:
            raise InputError(
                f"{specification.path} is malformed for this model: it declares Y_{specification.outputs - 1}, "
                f"but the model has {imported.network.outputs} outputs."
            )
        if replay is None:
            runtime = OnnxRuntime(proto)
            replay = runtime.run_once if shape == declared else runtime
        return cls(specification, imported, replay, device)

    def decide(self, verifier: Verifier, deadline: Deadline) -> tuple[Outcome, list[str]]:
        """Every box must be proven. Each gets a share of the time first, so that a hard one hides no violation."""
        log = list(self.specification.notes)
        parts = [part for box in self.specification.boxes for part in _in_parts(box)]
        verdicts: list[Verdict] = ["timeout"] * len(parts)
        for last_round in (False, True):
            late = [number for number, verdict in enumerate(verdicts) if verdict == "timeout"]
            for done, number in enumerate(late):
                if deadline.passed and (done or last_round):
                    break
                share = deadline.share(1.0 if last_round else min(1.0, 1.5 / (len(late) - done)))
                outcome = self._decide_box(verifier, parts[number], share, log)
                if outcome.verdict == "sat":
                    return outcome, log
                verdicts[number] = outcome.verdict
        return Outcome(min(verdicts, key=("timeout", "unknown", "unsat").index)), log

    def run(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.replay(x.astype(self.imported.dtype).reshape(self.imported.shape))).ravel()

    def _decide_box(self, verifier: Verifier, box: Box, deadline: Deadline, log: list[str]) -> Outcome:
        with cores_for(self.imported.network):
            task = self._task(box, deadline)
            outcome = decide(verifier, task)
        log += task.log if len(log) < 200 or outcome.verdict == "sat" else []
        if outcome.verdict == "sat":
            if count := len(outcome.witness.rounded_inputs):
                log.append(f"{count} inputs took the nearest value, as their interval holds none")
            if (task.worst(task.network(task.region.centre)) < -2 * task.cushion).any():
                log.append(INVERTED)
        return outcome

    def _task(self, box: Box, deadline: Deadline) -> Task:
        region = Region(*torch.from_numpy(box.ends())[:, None].to(self.device))
        rows = {row[:2]: row for case in box.cases for row in case}
        number = {key: at for at, key in enumerate(rows)}
        cases = np.zeros((len(box.cases), len(rows)), bool)
        for at, case in enumerate(box.cases):
            cases[at, [number[row[:2]] for row in case]] = True
        network, room = self._network_for(region, box)
        on_outputs, on_inputs = (self._matrix(list(rows.values()), letter) for letter in "YX")
        room = on_outputs.abs() @ room
        bias = room.new_tensor([float(row.constant) for row in rows.values()]) - room
        margins = network.followed_by(on_outputs, bias, on_inputs if on_inputs.any() else None)
        confirm = Replayer(box, self.run, self.imported.dtype)
        return Task(
            margins, region, torch.from_numpy(cases).to(self.device), confirm, deadline, float(room.max())
        )

    def _network_for(self, region: Region, box: Box) -> tuple[Network, Tensor]:
        """The network on which to decide this box, and the cushion for each of its outputs."""
        network, logits = self.imported.network, self.imported.logits
        corners = probes(region.lower, region.upper)[0].numpy(force=True)
        points: np.ndarray = corners.astype(self.imported.dtype)
        exact = torch.from_numpy(points).to(region.lower)
        room = cushion(network(exact), torch.from_numpy(np.stack([self.run(point) for point in points])))
        if logits is None or not all(_compares_two_outputs(row) for case in box.cases for row in case):
            return network, room
        if not _is_about_the_largest(box.cases, logits.outputs):
            lower, upper = interval_bounds(logits, region).values(logits.layers[-1], -1)
            if (
                not upper.max() - lower.min() < _UNDERFLOW
            ):  # Two probabilities of zero tie, whatever their logits.
                return network, room
        return logits, PROBABILITY_TIE + room.max() + 2.0**-20 * logits(exact).abs().max().expand(
            logits.outputs
        )

    def _matrix(self, rows: list[Constraint], letter: str) -> Tensor:
        network = self.imported.network
        matrix = np.zeros((len(rows), network.inputs if letter == "X" else network.outputs))
        for at, row in enumerate(rows):
            for name, factor in row.terms:
                if name[0] == letter:
                    matrix[at, int(name[2:])] = factor
        return torch.from_numpy(matrix).to(self.device)


def _in_parts(box: Box) -> list[Box]:
    """Each with so few cases that their comparisons can be the outputs of one network."""
    size = min(_CASES_AT_ONCE, MOST_CONSTRAINTS // max(map(len, box.cases)))
    return [replace(box, cases=box.cases[start : start + size]) for start in range(0, len(box.cases), size)]


def _compares_two_outputs(row: Constraint) -> bool:
    """Softmax keeps the order of its inputs, so such a row can be decided before it."""
    outputs = [factor for name, factor in row.terms if name[0] == "Y"]
    return len(row.terms) == len(outputs) == 2 and sum(outputs) == row.constant == 0


def _is_about_the_largest(cases: list[Case], outputs: int) -> bool:
    """Whether the cases ask only if one output is the largest, or is not. Ties at the top never underflow."""

    def faces_all(rows: Iterable[Constraint], side: int) -> bool:
        terms = [(name, factor * side > 0) for row in rows for name, factor in row.terms]
        return len({name for name, own in terms if own}) == 1 and len({name for name, _ in terms}) == outputs

    any_other_reaches = all(len(case) == 1 for case in cases) and faces_all((row for (row,) in cases), 1)
    return any_other_reaches or all(faces_all(case, -1) for case in cases)


def _region_record(specification: Specification) -> RegionRecord:
    centre = half_width = None
    if box := specification.whole_box:
        lower, upper = box.ends()
        centre, widths = ((lower + upper) / 2).tolist(), (upper - lower) / 2
        half_width = float(widths.min()) if np.allclose(widths, widths[0], 1e-9, 0) else widths.tolist()
    return RegionRecord(
        centre_sample=centre,
        half_width=half_width,
        property_file=str(specification.path),
        property_hash=specification.digest,
    )
