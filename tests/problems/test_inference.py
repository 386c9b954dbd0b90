import numpy as np
import pytest
import torch
from known_models import Function
from opened import opened
from tiny_problems import CellDetector, blobs, scenes

from proofmark.components.errors import InputError


@pytest.mark.parametrize("problem", [None, "segmentation"])
def test_oblong_images_without_a_channel_axis_are_no_series(problem):
    x = blobs()[0][:, 0, :12]
    model, content = Function(lambda x: x - 0.5), {"model": {"input_shape": [12, 16]}, "problem": problem}
    assert opened(model, (x, x > 0.5), **content)[2].facts["Clean miou"].startswith("1 ")


def test_a_denoisers_targets_are_not_taken_for_masks():
    x = blobs()[0]
    with pytest.raises(InputError, match="mostly greys"):
        opened(Function(lambda x: x), (x, x))


def test_yolo_without_labels_is_no_classifier(tmp_path):
    np.savez(tmp_path / "x.npz", x=scenes(size=(24, 32))[0])
    assert (
        opened(CellDetector(size=(24, 32)), data={"path": tmp_path / "x.npz"})[1].problem.kind == "detection"
    )


@pytest.mark.filterwarnings("ignore")
def test_an_embedder_is_known_by_its_outputs_name(tmp_path):
    x, y = torch.rand(8, 3, 4, 4), np.arange(8) % 2
    path = tmp_path / "model.onnx"
    torch.onnx.export(torch.nn.Flatten(), (x,), path, dynamo=False, output_names=["embedding"])
    subject = opened(None, (x.numpy(), y), model={"path": path}, data={"limit": 3})[1]
    assert (len(subject.data), len(subject.problem.gallery)) == (3, 8)
