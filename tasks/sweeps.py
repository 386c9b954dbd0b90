"""The empirical steps: what breaks the model."""

from proofmark.components.assessment.clean import run_clean
from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.attacks.worst import worst_cases
from proofmark.components.condition import Condition
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import mark_first_failures, sweep_perturbation
from proofmark.components.subject import Subject
from proofmark.tasks.run import Run
from proofmark.tasks.step import step


@step("clean baseline")
def clean_baseline(subject: Subject) -> Condition:
    return run_clean(subject)


@step("attack sweep", "attack sweep: {attack.method} {attack.norm}")
def attack_sweep(run: Run, subject: Subject, attack: Attack) -> list[Condition]:
    return sweep_attack(attack, subject, run.spec.constraints.domain(subject.data), run.spec.seed)


@step("perturbation sweep", "perturbation sweep: {perturbation.method}")
def perturbation_sweep(run: Run, subject: Subject, perturbation: Perturbation) -> list[Condition]:
    return sweep_perturbation(perturbation, subject, run.spec.seed, Scene(subject.data, run.spec.constraints))


def sweep_all(run: Run, subject: Subject) -> list[Condition]:
    """The clean data, every attack with their worst case, and every perturbation: a task each."""
    run.spec.require_groups(subject.data)
    run.spec, subject = run.spec.fitted(subject), run.spec.recording(subject)
    clean = clean_baseline(subject)
    attacked = [one for attack in run.spec.all_attacks for one in attack_sweep(run, subject, attack)]
    perturbed = [
        one for entry in run.spec.perturbations or () for one in perturbation_sweep(run, subject, entry)
    ]
    mark_first_failures(clean, perturbed)
    return [clean, *attacked, *worst_cases(clean, attacked), *perturbed]
