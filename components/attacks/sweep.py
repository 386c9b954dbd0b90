"""One attack over a whole data set and its list of budgets."""

from math import inf
from time import perf_counter

import torch

from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.ledger import Ledger
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Surrogate
from proofmark.components.attacks.worst import Attacked
from proofmark.components.condition import Condition
from proofmark.components.progress import progress
from proofmark.components.settings import format_level
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain, Threat


def sweep_attack(attack: Attack, subject: Subject, domain: Domain, seed: int) -> list[Condition]:
    """A condition per budget, ascending. A sample broken at one budget is not attacked at a larger one."""
    conditions = [Attacked("attack", attack.method, attack.norm, eps) for eps in attack.eps or [None]]
    minimal = attack.minimal
    if minimal and attack.eps:
        conditions[-1].beyond = Condition("attack", attack.method, attack.norm)
    surrogate = Surrogate(subject, allow_half=attack.precision == "auto")
    generator = torch.Generator(subject.device).manual_seed(seed)
    notes: set[str] = set()
    dead: set[int] = set()
    with progress(f"{attack.method} {attack.norm}", len(subject.data) * len(conditions)) as advance:
        for batch in subject.data.batches():
            started = perf_counter()
            ledger = Ledger(subject.judge, batch, attack.target)
            for condition in conditions:
                eps = inf if minimal or condition.level is None else condition.level
                if eps > 0 and ledger.open.any() and (not minimal or condition is conditions[0]):
                    search = Search(ledger, Threat(attack.norm, eps, domain), surrogate, generator)
                    attack.run(search)
                    notes |= search.notes | surrogate.notes
                    dead.update(batch.position[search.dead_gradient.cpu().numpy()])
                ledger.record(condition)
                condition.seconds += perf_counter() - started
                started = perf_counter()
                advance(len(batch.x))
            if conditions[-1].beyond is not None:
                ledger.record(conditions[-1].beyond)
    for condition in conditions:
        if condition.level and (stuck := Threat(attack.norm, condition.level, domain).stuck):
            condition.notes.append(
                f"Within {format_level(condition.level)}, {stuck} whole-number, categorical or 8-bit values "
                "cannot move a single step. Raise the budget, or constraints.budget."
            )
    if dead:
        notes.add(f"The gradient was zero or NaN for {len(dead)} of {len(subject.data)} samples.")
    conditions[-1].notes += sorted(notes)
    return [*conditions]
