"""What to try next. Each step follows from something that this run found or left out, the most urgent first."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.reporting import wording
from proofmark.components.reporting.bracket import Step
from proofmark.components.reporting.breakdown import beyond_noise, group_name
from proofmark.components.reporting.curves import badness
from proofmark.components.reporting.material import Material
from proofmark.components.reporting.summary import widest_gap
from proofmark.components.settings import PLAIN_PROBLEMS, format_level

_MOST_STEPS = 4
_TRAINABLE = ("classification", "regression", "segmentation")
_THOROUGH = {"strong", "autoattack"}


class Advice(NamedTuple):
    action: str
    reason: str
    code: str = ""
    """A command, or the part of a spec, that does it."""


def advice(material: Material, focus: Step | None) -> list[Advice]:
    settle, strengthen = _settle(material), _strengthen(material, focus)
    middle = (strengthen, settle) if material.result.verdict == "does not meet" else (settle, strengthen)
    steps = chain(_urgent(material), *middle, _test_further(material, focus))
    return list(islice(steps, _MOST_STEPS))


def _urgent(material: Material) -> Iterator[Advice]:
    result = material.result
    if result.findings and result.findings.warnings:
        yield Advice("Read the warnings first.", "They bear on what every figure here means.")
    if result.audit and result.audit.regressions:
        changed = wording.listing(result.audit.changed)
        yield Advice(
            "Trace the regression.",
            f"Changed since the baseline: {changed}." if changed else "No input has changed.",
        )
    if any(one.result == "falsified" for one in result.properties):
        yield Advice("Study the counterexamples.", "Retrain on them, or keep the model out of those regions.")


def _settle(material: Material) -> Iterator[Advice]:
    result = material.result
    if unsettled := [one for one in result.properties if one.result == "undetermined"]:
        timed_out = any(one.verifier.answer == "timeout" for one in unsettled)
        cure = ("Raise their", "timeout") if timed_out else ("Read why they are open, or try", "method: auto")
        yield Advice("Settle the open properties.", *cure)
    if needed := min((one.samples_needed for one in result.requirements if one.samples_needed), default=0):
        yield Advice("Test on more samples.", f"About {needed:,} would settle an undetermined requirement.")
    if material.plan.unjudged:
        yield Advice("Judge the remaining requirements.", "One run judges them all:", "proofmark audit")


def _against_attacks(material: Material, attacked: Measurement | None) -> Iterator[Advice]:
    clean, training = material.clean, material.result.training
    if not (attacked and clean and (attacked.ci[1] < clean.ci[0] or beyond_noise(attacked))):
        return
    if training and training.method != "vanilla":
        yield Advice("Train further.", "Attacks still do harm. Try more epochs, more data or another method.")
    elif attacked.norm in wording.NORMS and material.problem in _TRAINABLE:
        entry = f"train: {{method: pgd, norm: {attacked.norm}, eps: {format_level(attacked.level or 0)}}}"
        yield Advice("Train against attacks.", "Run proofmark improve with", entry)


def _strengthen(material: Material, focus: Step | None) -> Iterator[Advice]:
    """Against the attacks or the worst disturbance first, whichever does more harm."""
    attacked = focus.attacked if focus else None
    steps = list(_against_attacks(material, attacked))
    for one in filter(beyond_noise, material.ranking[:1]):
        reason = "If that can occur in use, prevent it or add it to the training data."
        place = int(attacked is not None and badness(attacked) > badness(one))
        steps.insert(place, Advice(f"Guard against {wording.spoken(one.method)}.", reason))
    yield from steps
    if gap := widest_gap(material):
        yield Advice(
            f"Look into “{wording.short(group_name(gap))}”.",
            "Check its labels and its share of the training data.",
        )


def _test_further(material: Material, focus: Step | None) -> Iterator[Advice]:
    attacks, plain = material.measured("attack"), material.problem in PLAIN_PROBLEMS
    normed = any(one.norm in wording.NORMS for one in attacks)
    if normed and plain and not _THOROUGH & {one.method for one in attacks}:
        yield Advice("Attack harder.", "A single attack can flatter a model. Add", "method: strong")
    if focus and focus.proven and focus.gap:
        gap = wording.amount(focus.gap, focus.proven.metric)
        reason = f"Proofs and attacks are {gap} apart. Try a longer timeout, with"
        yield Advice("Narrow the open gap.", reason, "method: auto")
    if not material.result.requirements and not material.plan.unjudged:
        yield Advice(
            "Say what is good enough.", "Give the spec thresholds and their basis, under", "requirements"
        )
    if normed and plain and not material.proofs:
        yield Advice(
            "Look for proofs.", "Only they bound the worst case. Add certificates and run", "proofmark verify"
        )
    if material.clean and not attacks and not material.measured("certificate"):
        yield Advice("Test against an attacker.", "No worst case was searched for. Add", "attacks")
    if not material.ranking and material.clean:
        yield Advice(
            "Test natural disturbances.", "None was measured here. That is the job of", "proofmark evaluate"
        )
    yield Advice("Test again after any change.", "These results hold for this model and this data only.")
