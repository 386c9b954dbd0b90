"""Every certificate method on the models of `benchmarks/subjects.py`, beside the cost of one model call.

    python benchmarks/verification/untuned.py FOLDER wide_mlp:20 table:1000 --timeout 1

Each method runs in a process of its own, so its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import sys
from pathlib import Path
from time import perf_counter

from proofmark.components.errors import Unsupported
from proofmark.components.models.load import open_model
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.solvers.circuit import load_kernel
from proofmark.components.verification.verifier import Verifier
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec_file import load_spec

sys.path.append(str(Path(__file__).parents[1]))
from subjects import SUBJECTS, sections

BUDGETS = {
    "wide_mlp": 1e-4,
    "deep_mlp": 1e-3,
    "vit": 1e-4,
    "images_224": 1e-6,
    "classes_100": 1e-4,
    "table": 0.02,
}
"""Random weights are far from robust. At these budgets most samples hold, so that proofs are timed too."""


def opened(folder: Path, name: str, samples: int) -> tuple[Subject, Domain]:
    content = sections(folder, name, SUBJECTS[name].small)
    spec = load_spec(content | {"data": content["data"] | {"limit": samples}, "device": "cpu"})
    source = open_model(spec.model, trust_code=False)
    subject, _ = subject_of(spec, source, data_of(spec, spec.data, source))
    return subject, spec.constraints.domain(subject.data)


def question_for(method: str, eps: float, timeout: float) -> Certificate:
    own = {"sigma": 30 * eps, "draws": 1000} if method == "smoothing" else {"timeout": timeout}
    return Certificate.model_validate({"method": method, "eps": eps, **own})


def measure(question: Certificate, subject: Subject, domain: Domain) -> None:
    began = perf_counter()
    try:
        rows = question.certify(subject, domain)[-1].rows
    except Unsupported as refusal:
        print(f"  {question.method:12} refused after {perf_counter() - began:.2f} s: {refusal}", flush=True)
        return
    each = (perf_counter() - began) / len(rows)
    broken = (rows.verdict == "broken").sum() if "verdict" in rows else 0
    more = f"slowest {rows.seconds.max():.2f} s" if "seconds" in rows else ""
    more = f"{rows.draws.mean() + 100:.0f} draws" if "draws" in rows else more
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"  {question.method:12} {rows.correct.sum():5} shown {broken:5} broken "
        f"{1000 * each:9.2f} ms each {peak:6.0f} MB  {more}",
        flush=True,
    )


def bare_seconds(subject: Subject) -> float:
    began = perf_counter()
    for batch in subject.data.batches():
        subject.model.scores(batch.x)
    return (perf_counter() - began) / len(subject.data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("subjects", nargs="+", metavar="SUBJECT[:SAMPLES]")
    parser.add_argument("--methods", nargs="+", default=list(Verifier.registered()))
    parser.add_argument("--timeout", type=float, default=1.0)
    options = parser.parse_args()
    load_kernel()
    for name, _, samples in (one.partition(":") for one in options.subjects):
        subject, domain = opened(options.folder, name, int(samples or SUBJECTS[name].small))
        print(
            f"{name}, {len(subject.data)} samples: a call takes {1000 * bare_seconds(subject):.3g} ms",
            flush=True,
        )
        for method in options.methods:
            arguments = question_for(method, BUDGETS[name], options.timeout), subject, domain
            child = multiprocessing.get_context("fork").Process(target=measure, args=arguments)
            child.start()
            child.join()
