"""A verifier's counterexamples are attacks too, so a run that has both counts them in the worst case."""

import numpy as np
import torch

from proofmark.components.assessment.metrics import WORST
from proofmark.components.assessment.stability import mark_stability
from proofmark.components.attacks.worst import worst_cases
from proofmark.components.condition import Condition
from proofmark.components.settings import format_level
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain
from proofmark.components.threats import threat_for


def with_counterexamples(conditions: list[Condition], subject: Subject, domain: Domain) -> list[Condition]:
    """The same conditions, the clean one first, with each `worst` no better than the verifier showed it to be."""
    clean = conditions[0]
    found = [
        _replayed(one, clean, subject, domain)
        for one in conditions
        if one.kind == "certificate" and one.alpha is None and one.examples
    ]

    def merged(worst: Condition) -> Condition:
        rivals = [one for one in found if one.norm == worst.norm]
        if (worst.kind, worst.method) != ("attack", WORST) or not rivals:
            return worst
        (both,) = worst_cases(clean, [worst, *rivals])
        mark_stability(clean, [both])
        if gained := int(worst.rows["correct"].sum() - both.rows["correct"].sum()):
            both.notes.append(
                f"Within {worst.norm} {format_level(both.level or 0)}, the verifier broke {gained} of "
                f"{len(both.rows)} samples that survived every attack. They count as broken."
            )
        return both

    return [merged(one) for one in conditions]


@torch.no_grad()
def _replayed(certificate: Condition, clean: Condition, subject: Subject, domain: Domain) -> Condition:
    """With what the model answers at each counterexample, and its true distance."""
    attack = Condition("attack", certificate.method, certificate.norm, examples=certificate.examples)
    threat = threat_for(str(certificate.norm), float(certificate.level or 0), domain)
    before = clean.rows.set_index("index")
    for batch in subject.data.subset(np.isin(subject.data.position, list(attack.examples))).batches():
        points = torch.from_numpy(np.stack([attack.examples[one] for one in batch.position.tolist()]))
        points = points.reshape(batch.x.shape)
        columns = {name: values.to_numpy() for name, values in before.loc[batch.position].items()}
        columns |= subject.problem.columns(subject.judge.outputs(points), batch.y)
        # The judge has ruled on them one at a time, where a batch may round a near-tie the other way.
        columns["correct"] = np.zeros(len(points), bool)
        attack.add_rows(batch.position, columns | {"distance": threat.distance(batch.x, points).numpy()})
    return attack
