"""A spec's model and data, opened as the flows open them, and swept without Prefect."""

from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.models.load import open_model
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec_file import load_spec


def opened(given_model=None, given_data=None, /, **content):
    """The spec, the subject and the format check's findings."""
    spec = load_spec(content)
    source = open_model(spec.model, trust_code=True, given=given_model)
    return spec, *subject_of(spec, source, data_of(spec, spec.data, source, given_data))


def attacked(given_model, given_data, attack, **content):
    spec, subject, _ = opened(given_model, given_data, attacks=[attack], **content)
    return sweep_attack(spec.attacks[0], subject, spec.constraints.domain(subject.data), spec.seed)
