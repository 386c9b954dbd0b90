"""A report from plain functions, and its page as a tree that tests can question."""

import base64
import io
from html.parser import HTMLParser
from types import SimpleNamespace
from xml.etree.ElementTree import TreeBuilder

import numpy as np
from PIL import Image

from proofmark.components.assessment.clean import run_clean
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.attacks.worst import worst_cases
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import sweep_perturbation
from proofmark.components.reporting.material import Material
from proofmark.components.reporting.report import write_report
from proofmark.components.reporting.result import Result
from proofmark.conf.fitting import fitted
from proofmark.conf.spec_file import load_spec
from proofmark.tasks.reporting import assess, plan_of

KINDS = ("attack", "perturbation", "certificate")


def measured(folder, subject, spec=None, kinds=KINDS, **content):
    """What the flows hand to the report, without Prefect or MLflow."""
    spec = fitted(spec or load_spec(content), subject)
    domain, clean = spec.constraints.domain(subject.data), run_clean(subject)
    attacked = [
        one for attack in spec.all_attacks for one in sweep_attack(attack, subject, domain, spec.seed)
    ]
    conditions = [clean, *attacked, *worst_cases(clean, attacked)]
    for perturbation in spec.perturbations or ():
        conditions += sweep_perturbation(
            perturbation, subject, spec.seed, Scene(subject.data, spec.constraints)
        )
    for question in spec.certificates if "certificate" in kinds else ():
        conditions += question.certify(subject, domain)
    result = Result(flow="audit", name=spec.name, mlflow_run_id="0", folder=folder)
    assess.fn(SimpleNamespace(spec=spec, result=result), subject, conditions, kinds)
    return Material(result, plan_of(spec, result), subject, conditions)


class Page(HTMLParser):
    def __init__(self, material):
        super().__init__()
        write_report(material)
        self.source, self._builder = material.result.report.read_text(encoding="utf-8"), TreeBuilder()
        self.feed(self.source)
        self.root = self._builder.close()

    def handle_starttag(self, tag, attrs):
        self._builder.start(tag, {name: value or "" for name, value in attrs})
        if tag in ("meta", "img", "br", "input"):
            self._builder.end(tag)

    def handle_endtag(self, tag):
        assert self._builder.end(tag).tag == tag

    def handle_data(self, data):
        self._builder.data(data)

    def all(self, name, within=None):
        """The elements with this id or class."""
        found = (self.root if within is None else within).iter()
        return [one for one in found if name in (one.get("id"), *one.get("class", "").split())]

    def texts(self, name):
        return [text(one) for one in self.all(name)]

    @property
    def sections(self):
        return [one.get("id") for one in self.root.iter("section")]


def text(element):
    return " ".join(" ".join(element.itertext()).split())


def pixels(picture, mode="L"):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.uri.partition(",")[2]))).convert(mode))
