"""One attack over a data set and its list of budgets."""

from math import ceil, inf, prod
from time import perf_counter

import torch

from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.ledger import Ledger
from proofmark.components.attacks.passes import Footprint
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Surrogate
from proofmark.components.attacks.worst import Attacked
from proofmark.components.condition import Condition
from proofmark.components.data.dataset import BATCH_VALUES, Batch
from proofmark.components.errors import Unsupported
from proofmark.components.plugins import answering_for
from proofmark.components.progress import Advance, progress
from proofmark.components.settings import format_level
from proofmark.components.shards.joining import join
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain
from proofmark.components.threats import threat_for

_BATCH_BYTES = 2**28
"""Of activations. On a CPU, a larger batch is no faster, and is a longer wait for a result that can be kept."""
_FEWEST, _MOST = 32, 2**14


def sweep_attack(attack: Attack, subject: Subject, domain: Domain, seed: int) -> list[Condition]:
    """A condition per budget, ascending. A sample broken at one budget is not attacked at a larger one."""
    return AttackSweep(attack, subject, domain, seed).run(
        range(len(subject.data)), cpu_batch(attack, subject)
    )


def largest_batch(subject: Subject) -> int:
    return max(1, min(_MOST, BATCH_VALUES // prod(subject.data.shape)))


def cpu_batch(attack: Attack, subject: Subject) -> int:
    """A search depends on its batch, so this follows the model and the data alone, and never the machine."""
    count, most = len(subject.data), largest_batch(subject)
    if count > _FEWEST:
        cost = _sample_bytes(subject) * attack.slowness
        most = min(most, max(_FEWEST, _BATCH_BYTES // cost))
    # An even number of equal batches keeps two workers busy to the end.
    return count if count <= most else ceil(count / (2 * ceil(count / most / 2)))


def _sample_bytes(subject: Subject) -> int:
    x = subject.data.batch(slice(1)).x
    try:
        return Footprint.of(subject.model.module(), x).sample
    except (Unsupported, RuntimeError):  # Only scores, then.
        return 16 * x.nbytes


class AttackSweep:
    """Keeps the model's fast copies from one range of samples to the next."""

    def __init__(self, attack: Attack, subject: Subject, domain: Domain, seed: int) -> None:
        self._attack, self._subject, self._domain, self._seed = attack, subject, domain, seed
        self._surrogate = Surrogate(subject, allow_half=attack.precision == "auto")

    def run(self, rows: range, cpu_batch: int) -> list[Condition]:
        attack, subject = self._attack, self._subject
        size = cpu_batch if subject.device == "cpu" else largest_batch(subject)
        with progress(f"{attack.method} {attack.norm}", len(rows) * max(1, len(attack.eps))) as advance:
            return join(
                self._attacked(subject.data.batch(slice(start, min(start + size, rows.stop))), start, advance)
                for start in rows[::size]
            )

    def _attacked(self, batch: Batch, start: int, advance: Advance) -> list[Condition]:
        attack, minimal = self._attack, self._attack.minimal
        conditions = [Attacked("attack", attack.method, attack.norm, eps) for eps in attack.eps or [None]]
        # Each batch has its own draws, so that it does not matter which others this process has attacked.
        generator = torch.Generator(self._subject.device).manual_seed(seed_at(self._seed, start))
        notes: set[str] = set()
        dead = torch.zeros(len(batch.x), dtype=torch.bool)
        started = perf_counter()
        ledger = Ledger(self._subject.judge, batch, attack.target)
        for condition in conditions:
            eps = inf if minimal or condition.level is None else condition.level
            if eps > 0 and ledger.open.any() and (not minimal or condition is conditions[0]):
                search = Search(
                    ledger, threat_for(attack.norm, eps, self._domain), self._surrogate, generator
                )
                with answering_for(attack):
                    attack.run(search)
                notes |= search.notes | self._surrogate.notes
                dead |= search.dead_gradient.cpu()
            ledger.record(condition)
            condition.notes += self._stuck(condition.level)
            condition.seconds = perf_counter() - started
            advance(len(batch.x))
            started = perf_counter()
        if minimal and attack.eps:
            conditions[-1].beyond = Condition("attack", attack.method, attack.norm)
            ledger.record(conditions[-1].beyond)
        if dead.any():
            notes.add(f"The gradient was zero or NaN for {int(dead.sum())} of {len(dead)} samples.")
        conditions[-1].notes += sorted(notes)
        return [*conditions]

    def _stuck(self, level: float | None) -> list[str]:
        if not level or not (stuck := threat_for(self._attack.norm, level, self._domain).stuck):
            return []
        return [
            f"Within {format_level(level)}, {stuck} whole-number, categorical or 8-bit values "
            "cannot move a single step. Raise the budget, or constraints.budget."
        ]


def seed_at(seed: int, start: int) -> int:
    """The seed for the samples from row `start` on. torch's CPU generator reads only 32 bits."""
    return (seed + start * 0x9E3779B1) % 2**32
