"""Replays the verdicts on the requirements. They rest on the figures that they bound."""

from proofmark.components.assessment.requirements import Requirement
from proofmark.components.comparison.paired import by_figure
from proofmark.components.dossier.properties import judgement_of
from proofmark.components.replay.findings import Fault, Replay
from proofmark.components.reporting.stored import StoredRun


def replay_requirements(replay: Replay, run: StoredRun) -> None:
    """After the figures, whose faults it reads."""
    result, faulty = run.result, {one.result for one in replay.faults}
    figures = by_figure([*result.baseline, *result.measurements])
    shaken = {str(figure): one for figure, one in figures.items() if str(figure) in faulty}
    listed = {one.describe(): one for one in _listed(replay, run)}
    of_properties = {(one.requirement, one.verdict) for one in map(judgement_of, result.properties)}
    properties = {name for name, _ in of_properties}
    for recorded in result.requirements:
        name, requirement = f"the verdict on {recorded.requirement}", listed.get(recorded.requirement)
        if recorded.requirement in properties:
            if (recorded.requirement, recorded.verdict) not in of_properties:
                replay.fail(name, f"It is recorded as '{recorded.verdict}', which its record does not give.")
            continue
        # Only a changed or removed requirement is no longer found under its wording.
        if not replay.stands(name, ["spec:requirements"] * (requirement is None)) or requirement is None:
            continue
        causes = [
            figure
            for figure, one in shaken.items()
            if requirement.covers(one.method, one.norm, one.level, one.kind)
        ]
        if causes:
            replay.faults.append(Fault(name, "stale", f"It rests on {causes[0]}."))
        elif (verdict := requirement.judge(result.figures).verdict) != recorded.verdict:
            replay.fail(name, f"It is recorded as '{recorded.verdict}', but the figures give '{verdict}'.")
        else:
            replay.checked["verdicts that follow from their figures"] += 1


def _listed(replay: Replay, run: StoredRun) -> list[Requirement]:
    found = []
    for entry in run.spec.get("requirements") or ():
        try:
            found.append(Requirement.model_validate(entry))
        except ValueError:
            replay.skip("The verdicts on requirements that name a plugin's metric: that needs --trust-code.")
    return found
