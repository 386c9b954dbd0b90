import contextlib
import io

import numpy as np
import pytest
import torch
from opened import attacked, opened
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tiny_problems import CELL, CellDetector, scenes, to_onnx
from torch import nn

from proofmark.components.assessment.intervals import Resampling
from proofmark.components.assessment.metric import Rows
from proofmark.components.assessment.metrics import named
from proofmark.components.errors import InputError
from proofmark.components.perturbations.sweep import bind, sweep_perturbation
from proofmark.components.problems.detection import Detection
from proofmark.components.problems.matching import overlaps

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Using a non-tuple"
)
X, Y = scenes(size=(16, 24))
RIVALS, CELLS = np.sort(X[:, :2, ::CELL, ::CELL], 1).reshape(len(X), 2, -1).swapaxes(0, 1)
LIT = Y[..., 4] >= 0
PERFECT = {"map": 1, "lost_objects": 0, "false_boxes": 0}


def figures(condition, metrics=tuple(PERFECT)):
    return {name: named(name).value(Rows(condition.rows)) for name in metrics}


def detector(layout="yolov8", **settings):
    return CellDetector(layout, (16, 24), **settings)


def test_the_textbook_overlap_and_a_duplicate():
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 1, 3, 3]])
    assert overlaps(boxes[:1], boxes[1:], torch.tensor([False])).item() == pytest.approx(1 / 7)
    twice, y = (
        torch.tensor([[0, 0, 2, 2, 0.9, 0, 0, 0, 2, 2, 0.8, 0]]),
        torch.tensor([[[0.0, 0, 2, 2, 0, 0]]]),
    )
    assert Detection().columns(twice, y)["false_boxes"] == 1
    assert Detection(suppression=0.5).columns(twice, y)["correct"]


def random_case(seed, images=12, objects=6, found=130):
    random = np.random.default_rng(seed)
    corner = random.integers(0, 60, (images, objects, 2))
    boxes = np.concatenate([corner, corner + random.integers(4, 40, corner.shape)], 2)
    y = np.dstack([boxes, random.integers(-1, 3, (images, objects)), random.random((images, objects)) < 0.15])
    near = np.take_along_axis(y, random.integers(0, objects, (images, found, 1)), 1)
    shifted = near[..., :4] + random.integers(-1, 2, (images, found, 4)) * random.integers(
        0, 3, (images, found, 1)
    )
    labels = np.where(random.random((images, found)) < 0.2, 3, near[..., 4].clip(0))
    labels[0], scores = 0, random.integers(1, 50, (images, found)) / 50
    return np.dstack([shifted, scores, labels]).astype(np.float32), y.astype(np.float32)


def by_pycocotools(found, y):
    def entry(image, box, label):
        size = (box[2] - box[0], box[3] - box[1])
        return {
            "image_id": image,
            "category_id": int(label),
            "bbox": [*box[:2], *size],
            "area": size[0] * size[1],
        }

    true = [
        entry(n, row, row[4]) | {"iscrowd": int(row[5])}
        for n, rows in enumerate(y.tolist())
        for row in rows
        if row[4] >= 0
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(len(y))],
        "categories": [{"id": n} for n in range(4)],
        "annotations": [one | {"id": n} for n, one in enumerate(true, 1)],
    }
    results = [
        entry(n, row, row[5]) | {"score": row[4]} for n, rows in enumerate(found.tolist()) for row in rows
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, -1]
    return precision[precision >= 0].mean(), precision[0][precision[0] >= 0].mean()


def rows_of(found, y):
    return Rows(Detection().columns(torch.from_numpy(found).flatten(1), torch.from_numpy(y)))


@pytest.mark.parametrize("seed", range(4))
def test_precision_agrees_with_pycocotools(seed):
    found, y = random_case(seed)
    ours = [named(name).value(rows_of(found, y)) for name in ("map", "map_50")]
    assert ours == pytest.approx(by_pycocotools(found, y), abs=1e-12)


def test_a_resample_is_the_precision_of_its_images():
    found, y = random_case(0, found=10)
    found[..., 4] = np.random.default_rng(0).random(found.shape[:2])
    rows, resampling, metric = rows_of(found, y), Resampling(np.arange(len(y))), named("map")
    each = [metric.value(Rows(rows, taken)) for _, taken in zip(range(20), resampling.rows(), strict=False)]
    assert metric.resampled(rows, resampling)[:20] == pytest.approx(each)


@pytest.mark.parametrize(
    "layout", ["yolov8", "yolov5", "corners", "detr", "finished", "apart", "torchvision"]
)
def test_every_layout_is_read_and_attacked_exactly(layout, tmp_path):
    network = detector(layout, steepness=20.0 if layout == "torchvision" else 100.0)
    model = {} if layout == "torchvision" else {"path": to_onnx(network, X, tmp_path / "model.onnx")}
    attack = {"method": "bim", "eps": [0, 0.1], "steps": 5}
    clean, found = attacked(None if model else network, (X, Y), attack, model=model)
    assert figures(clean) == PERFECT
    # A model that gives only its best class does not show how to make another overtake it.
    overtaken = (CELLS - 0.2 < RIVALS) & (layout not in ("finished", "apart", "torchvision"))
    assert found.rows["lost_objects"].tolist() == (LIT & ((CELLS < 0.6) | overtaken)).sum(1).tolist()
    assert (found.rows["false_boxes"] >= (~LIT & (CELLS > 0.4)).sum(1)).all()


@pytest.mark.parametrize("method", ["pgd", "apgd", "strong", "patch"])
def test_attacks_harm_a_detector(method):
    (found,) = attacked(detector(), (X[:3], Y[:3]), {"method": method, "eps": 0.25})
    assert figures(found)["lost_objects"] > 0.1 and figures(found)["map"] < 1


def test_a_torchvision_detector_has_gradients():
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection.rpn import AnchorGenerator

    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU())
    backbone.out_channels = 4
    anchors = AnchorGenerator(((8,),), ((1.0,),))
    network = FasterRCNN(backbone, 3, 16, 24, rpn_anchor_generator=anchors, rpn_post_nms_top_n_test=6).eval()
    clean, found = attacked(
        network, X[:2], {"method": "bim", "eps": [0, 0.3], "steps": 4}, model={"score_threshold": 0.3}
    )
    assert figures(clean) == pytest.approx(PERFECT)
    assert found.rows["severity"].sum() > clean.rows["severity"].sum()


@pytest.mark.parametrize(
    ("method", "level"),
    [("flip_horizontal", 0.5), ("flip_vertical", 1), ("rotation", 180), ("translation", CELL)],
)
def test_boxes_move_with_their_image(method, level):
    spec, subject, _ = opened(detector(), (X, Y), perturbations=[{"method": method, "levels": level}])
    (moved,) = sweep_perturbation(spec.perturbations[0], subject, 0)
    assert figures(moved) == PERFECT
    assert (
        moved.rows["objects"].sum() == LIT.reshape(-1, 2, 3)[..., : 2 if method == "translation" else 3].sum()
    )


def test_an_object_that_is_mostly_gone_is_excused():
    spec, subject, _ = opened(detector(), (X, Y), perturbations=[{"method": "translation", "levels": 5}])
    y = bind(spec.perturbations[0], subject, 0).moved(subject.data.batch(slice(None)), 5).y
    real = y[y[..., 4] >= 0]
    assert torch.equal(real[:, 5] == 1, real[:, 0] == 21) and real[:, 2].max() == 24


@pytest.mark.parametrize("y", [Y, LIT.sum(1)], ids=["boxes", "counts"])
def test_a_detectors_count_is_attacked_exactly(y):
    clean, found = attacked(
        detector(), (X, y), {"method": "pgd", "eps": [0, 0.1], "steps": 8}, problem="counting"
    )
    assert figures(clean, ["count_error"]) == {"count_error": 0}
    worst = np.maximum((LIT & (CELLS < 0.6)).sum(1), (~LIT & (CELLS > 0.4)).sum(1))
    assert found.rows["count_error"].tolist() == worst.tolist()


def test_a_regressors_count_is_rounded():
    layer = nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor([[3.0, 4.0]])
    data = np.array([[0.5, 0.4], [1, 0.5]], np.float32), np.array([3, 5])
    clean, found = attacked(layer, data, {"eps": [0, 0.1]}, problem="counting")
    assert figures(clean, ["count_error", "mae"]) == pytest.approx({"count_error": 0, "mae": 0.05})
    assert figures(found, ["count_error", "mae"]) == pytest.approx({"count_error": 1, "mae": 0.75})


@pytest.mark.parametrize(
    ("network", "y", "model", "message"),
    [
        (lambda x: 9 * detector()(torch.from_numpy(x)), Y, {}, "model.output: logits"),
        (detector(), Y + np.array([0, 0, 0, 0, 5]), {}, "model.classes"),
        (detector(), Y[..., [4, 0, 1, 2, 3]] / 24, {}, "not left, top, right and bottom"),
        (detector("detr"), np.arange(8) % 2, {}, "Set data.boxes"),
        (
            lambda x: {"boxes": np.zeros((len(x), 3, 4)), "a": x[:, :, 0, 0], "b": x[:, :, 0, 1]},
            Y,
            {},
            "which are the scores",
        ),
    ],
)
def test_what_does_not_fit_is_refused(network, y, model, message):
    with pytest.raises(InputError, match=message):
        opened(network, (X, y), model=model)
