"""The empirical steps: what breaks the model."""

from collections.abc import Sequence
from itertools import chain

from proofmark.components.assessment.clean import run_clean
from proofmark.components.assessment.stability import mark_stability
from proofmark.components.attacks.worst import worst_cases
from proofmark.components.condition import Condition
from proofmark.components.perturbations.sweep import mark_first_failures
from proofmark.components.subject import Subject
from proofmark.conf.fitting import fitted, recording, require_groups
from proofmark.conf.jobs.sweeps import AttackShard, PerturbationShard, Shard
from proofmark.tasks.dispatch import Batch, dispatched, expects_gpu
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


@step("clean baseline")
def clean_baseline(subject: Subject) -> Condition:
    return run_clean(subject)


@step("attack sweep", "attack sweep: {title}")
def attack_sweep(batch: Batch, title: str, shards: Sequence[Shard]) -> list[Condition]:
    return batch.conditions(shards)


@step("perturbation sweep", "perturbation sweep: {title}")
def perturbation_sweep(batch: Batch, title: str, shards: Sequence[Shard]) -> list[Condition]:
    return batch.conditions(shards)


def sweep_all(run: Run, subject: Subject) -> list[Condition]:
    """The clean data, every attack with their worst case, and every perturbation: a task each."""
    require_groups(run.spec, subject.data)
    run.spec = fitted(run.spec, subject)
    subject = subject if run.origins.of(subject) else recording(run.spec, subject)
    for_gpu = expects_gpu(run)
    attacks = [AttackShard.of(attack, subject, for_gpu) for attack in run.spec.all_attacks]
    perturbations = [PerturbationShard.of(entry, subject) for entry in run.spec.perturbations or ()]
    jobs = list[Shard](chain(*attacks, *perturbations))
    with dispatched(run, jobs, subject=subject) as batch:
        clean = clean_baseline(subject)
        attacked = [one for each in attacks for one in attack_sweep(batch, each[0].title, each)]
        perturbed = [one for each in perturbations for one in perturbation_sweep(batch, each[0].title, each)]
    mark_first_failures(clean, perturbed)
    conditions = [clean, *attacked, *worst_cases(clean, attacked), *perturbed]
    mark_stability(clean, conditions)
    return conditions
