"""Files the answer to a VNN-LIB property."""

import gzip
import shutil

import numpy as np
from onnx import ModelProto

from proofmark.components.assessment.requirements import Judgement, Verdict
from proofmark.components.dossier.declared import compared
from proofmark.components.dossier.filing import Filing
from proofmark.components.dossier.frozen import Frozen
from proofmark.components.dossier.manifest import DOSSIER
from proofmark.components.dossier.refutation import gap_in_proof, replay_counterexample
from proofmark.components.dossier.settings import DossierSettings
from proofmark.components.dossier.stated import Stated
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed
from proofmark.components.reporting.hashes import sha256
from proofmark.components.verification.questions import Property
from proofmark.components.verification.records import PropertyRecord
from proofmark.components.verification.specification import Specification
from proofmark.components.verification.vnnlib import read_vnnlib

_PREPROCESSING = "None: a property speaks of the model's own inputs."
_VERDICTS: dict[str, Verdict] = {
    "proven": "meets",
    "falsified": "does not meet",
    "undetermined": "undetermined",
}


def file_property(
    filing: Filing, entry: int, question: Property, proto: ModelProto, record: PropertyRecord
) -> PropertyRecord:
    """Returns the finished record."""
    frozen, model = filing.export(proto, "model", _PREPROCESSING)
    name, plain = _copy(filing, question, record)
    filing.add_instance(model, plain, question.timeout)
    specification = read_vnnlib(filing.folder / name)
    stated = stated_for(record, filing.settings, specification, frozen)
    region = {
        "property_file": name,
        "source_file": str(question.vnnlib),
        "output_condition": stated.formula if stated else "none of the outcomes that the file asserts",
    }
    record = _confirmed(record, specification, frozen, stated).model_copy(
        update={
            "region": record.region.model_copy(update=region),
            "model": model,
            "recorded_by": filing.recorded_by,
        }
    )
    same_units = not filing.preprocessing.get("normalize")
    record = compared(record, filing.settings.declared, distance_from_centre(record), same_units)
    about = {"kind": "property", "entry": entry, "property_files": sorted({name, plain})}
    about |= {"inputs": specification.inputs, "outputs": specification.outputs}
    filing.add_goal(record.property_id, question, frozen, iter([[record]]), **about)
    return record


def judgement_of(record: PropertyRecord) -> Judgement:
    """Every listed property is a requirement."""
    return Judgement(
        requirement=f"property {record.property_id}",
        verdict=_VERDICTS[record.result],
        reason=record.error or f"It is {record.result}.",
    )


def stated_for(
    record: PropertyRecord, settings: DossierSettings, specification: Specification, frozen: Frozen
) -> Stated | None:
    """A class must lead all of the model's outputs, also those that the file leaves out."""
    statement = settings.must_hold.get(record.property_id)
    return None if statement is None else Stated.of(statement, len(frozen(specification.hull()[0])))


def distance_from_centre(record: PropertyRecord) -> float | None:
    centre, point = record.region.centre_sample, record.counterexample.input
    return float(np.abs(np.subtract(point, centre)).max()) if centre and point else None


def _copy(filing: Filing, question: Property, record: PropertyRecord) -> tuple[str, str]:
    """The file byte for byte, and a plain one for verifiers that read no gzip."""
    plain = f"{DOSSIER}/properties/{filing.stem(record.property_id)}.vnnlib"
    name = f"{plain}.gz" if question.vnnlib.suffix.lower() == ".gz" else plain
    with blamed(f"{question.vnnlib} cannot be copied"):
        shutil.copyfile(question.vnnlib, filing.path(name))
    if sha256(filing.folder / name) != record.region.property_hash:
        raise InputError(f"{question.vnnlib} changed while it was being verified. Run again.")
    if name != plain:
        filing.path(plain).write_bytes(gzip.decompress(filing.path(name).read_bytes()))
    return name, plain


def _confirmed(
    record: PropertyRecord, specification: Specification, frozen: Frozen, stated: Stated | None
) -> PropertyRecord:
    if record.result == "proven" and (gap := gap_in_proof(specification, stated)):
        return record.set_aside(gap)
    if record.result != "falsified":
        return record
    replayed = replay_counterexample(record.counterexample, specification, frozen, stated)
    if replayed.fault:
        return record.set_aside(replayed.fault)
    rounding = ", to within its rounding" if replayed.tie else ""
    return record.logging(f"the counterexample replayed in the exported model{rounding}")
