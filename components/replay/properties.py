"""Replays the record of a VNN-LIB property."""

from dataclasses import dataclass

from proofmark.components.dossier.frozen import Frozen
from proofmark.components.dossier.refutation import Replayed, gap_in_proof, replay_counterexample
from proofmark.components.dossier.stated import Stated
from proofmark.components.replay.findings import Replay
from proofmark.components.verification.properties import check_property
from proofmark.components.verification.questions import Property
from proofmark.components.verification.records import PropertyRecord
from proofmark.components.verification.specification import Specification
from proofmark.components.verification.verifier import Verifier

PROOFS = "proofs repeated"
_NOT_PROVEN_AGAIN = "The proofs themselves: --prove repeats them."


@dataclass(frozen=True)
class Proving:
    """Whether and how proofs are repeated."""

    wanted: bool = False
    timeout: float | None = None

    def repeats(self, replay: Replay) -> bool:
        """Asked at a proof. If not, the replay says that it left them unchecked."""
        if not self.wanted:
            replay.skip(_NOT_PROVEN_AGAIN)
        return self.wanted

    def settings(self, question: dict) -> dict:
        """The recorded method and time limit. `auto` stands in for a plugin that is not loaded."""
        method = question["method"] if question["method"] in Verifier.registered() else "auto"
        return {"method": method, "timeout": self.timeout or question["timeout"]}


def unproven(refuted: bool, timeout: float) -> str:
    if refuted:
        return "It is recorded as proven, but a counterexample was found."
    return f"The proof was not repeated within {timeout:g} s. On a slower machine, raise --timeout."


def count_counterexample(replay: Replay, replayed: Replayed, what: str = "counterexamples") -> None:
    if not replayed.fault:
        replay.checked[f"{what} within their region, and violating in the model"] += 1
        replay.checked["of them only to within this machine's rounding"] += replayed.tie


def replay_property(
    replay: Replay,
    record: PropertyRecord,
    specification: Specification,
    frozen: Frozen,
    stated: Stated | None,
    question: dict,
    proving: Proving,
) -> None:
    fault = None
    if specification.digest != record.region.property_hash:
        fault = "The property file is not the one that was verified."
    elif record.result == "falsified":
        replayed = replay_counterexample(record.counterexample, specification, frozen, stated)
        count_counterexample(replay, replayed)
        fault = replayed.fault
    elif record.result == "proven":
        fault = gap_in_proof(specification, stated)
        if not fault and proving.repeats(replay):
            asked = Property(vnnlib=specification.path, **proving.settings(question))
            again = check_property(asked, frozen.proto, specification=specification).result
            replay.checked[PROOFS] += again == "proven"
            fault = None if again == "proven" else unproven(again == "falsified", asked.timeout)
    if fault:
        replay.fail(record.property_id, fault)
    elif stated is None and record.result != "undetermined":
        replay.skip("Whether each VNN-LIB file means what was intended: dossier.must_hold does not state it.")
