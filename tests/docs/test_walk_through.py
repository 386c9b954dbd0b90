"""Getting started and Extending, done from the pages' own text on a tiny folder of images."""

import inspect
import json
import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from unittest.mock import patch

import numpy as np
import pytest
import torch
from docs.manual import ROOT, blocks, write_files
from known_models import FIVE_X, FIVE_Y, attack, subject_for, threshold
from PIL import Image
from torch import nn

from proofmark.cli import main
from proofmark.components.errors import InputError
from proofmark.components.models.export import export_module, quiet
from proofmark.components.plugins import trusting
from proofmark.components.training.trainer import Trainer
from proofmark.components.verification.graph.importer import import_onnx
from proofmark.conf.spec_file import load_spec
from proofmark.flows.check import check

pytestmark = pytest.mark.xdist_group("flows")
CLASSES = ("blue", "green", "red")
RUN_ELSEWHERE = ("demo", "up", "schedule")
"""By tests/flows/test_cli.py and test_up.py."""


class Net(nn.Sequential):
    """Says which colour is strongest."""

    def __init__(self):
        super().__init__(nn.Conv2d(3, 3, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self[0].weight.data = torch.eye(3).flip(0).view(3, 3, 1, 1) * 4
        self[0].bias.data.fill_(2)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("project"), np.random.default_rng(0)
    for side, count in (("train", 12), ("test", 8)):
        for place, name in enumerate(CLASSES):
            (folder / "images" / side / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(60, 120, (9 + number % 2, 10, 3)) + 110 * np.eye(3)[2 - place]
                Image.fromarray(np.uint8(pixels)).save(folder / "images" / side / name / f"{number}.png")
    with quiet():
        (folder / "model.onnx").write_bytes(export_module(Net(), torch.zeros(1, 3, 8, 8)).SerializeToString())
    torch.save(Net().state_dict(), folder / "weights.pt")
    (folder / "layers.py").write_text(f"import torch\nfrom torch import nn\n{inspect.getsource(Net)}")
    (folder / "nets.py").write_text("from layers import Net")
    return folder


def follow(name, folder):
    """Saves a page's files and gives its commands, each of which must succeed. Returns what they print."""
    page = ROOT / "docs" / name
    write_files(page, folder)
    with chdir(folder), redirect_stdout(StringIO()) as printed:
        for command in (command for block in blocks(page) for command in block.commands):
            if command[0] == "proofmark" and command[1] not in RUN_ELSEWHERE:
                with patch.object(sys, "argv", command), pytest.raises(SystemExit) as ended:
                    main()
                assert ended.value.code == 0, (command, printed.getvalue())
    return printed.getvalue()


@pytest.fixture(scope="module")
def printed(project):
    with patch.object(Trainer, "least_steps", 1):  # Or so little data would get 100 epochs.
        return follow("getting-started.md", project)


def figures(folder):
    measurements = json.loads((folder / "result.json").read_text())["measurements"]
    return {(one["method"], one["metric"], round(one["level"], 4)): one["value"] for one in measurements}


def test_getting_started(project, printed):
    assert "Warning" not in printed and "100.0% (24 of 24 samples)" in printed
    assert f"Model: {project / 'hardened' / 'model.onnx'}" in printed and "with the alias robust" in printed
    assert figures(project / "evaluated")["worst", "accuracy", 0.0078] == 1
    assert figures(project / "proof")["auto", "accuracy", 0.0039] == 1
    assert json.loads((project / "audited" / "result.json").read_text())["audit"]["pinned"]


def test_extending(project, printed):
    follow("extending.md", project)
    found = figures(project / "extended")
    assert found["random_points", "accuracy", 0.0078] == found["flicker", "accuracy", 0.1] == 1
    assert found["flicker", "confident_errors", 0.1] == 0
    assert found["crown", "accuracy", 0.0039] == 1


def test_a_fault_in_an_own_attack_is_bad_input(tmp_path):
    write_files(ROOT / "docs" / "extending.md", tmp_path)
    file = tmp_path / "random_points.py"
    file.write_text(file.read_text().replace("open_rows", "rows"))
    with trusting(True):
        load_spec({"plugins": [str(file)]})
    with pytest.raises(InputError, match="The attack 'random_points' fails"):
        attack(subject_for(threshold, FIVE_X, FIVE_Y), "random_points", eps=0.1)


@pytest.mark.parametrize(
    ("high", "eps", "warning"),
    [(1, 8, "any image at all"), (255, "8/255", "half a grey level"), (1, "8/255", None), (255, 8, None)],
)
def test_budgets_in_the_wrong_units_are_noticed(project, high, eps, warning):
    model = {"path": project / "model.onnx", "input_range": [0, high]}
    spec = load_spec(
        {"model": model, "data": {"path": project / "images" / "test"}, "attacks": [{"eps": eps}]}
    )
    found = [one for one in check(spec).findings.warnings if one.startswith("Budgets")]
    assert [warning in one for one in found] == [True] * bool(warning)


def test_a_hardened_model_is_not_normalised_again(project, printed):
    spec = {"model": {"path": project / "hardened", "normalize": {"mean": 0.5}}}
    with pytest.raises(InputError, match="prepares its inputs itself"):
        check(load_spec(spec | {"data": {"path": project / "images" / "test"}}))


def test_the_rule_for_softplus_gives_softplus(tmp_path):
    write_files(ROOT / "docs" / "extending.md", tmp_path)
    with trusting(True):
        load_spec({"plugins": [str(tmp_path / "operators.py")]})
    with quiet():
        graph = export_module(nn.Sequential(nn.Softplus()), x := torch.linspace(-3, 3, 7)[None])
    assert torch.allclose(import_onnx(graph).network(x.double()).float(), nn.functional.softplus(x))
