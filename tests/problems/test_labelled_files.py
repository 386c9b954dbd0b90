"""Masks, COCO JSON and YOLO labels, as people store them."""

import json

import numpy as np
import pytest
import torch
from opened import opened
from PIL import Image
from tiny_problems import CellDetector, scenes, threshold_segmenter
from torch import nn

from proofmark.components.assessment.clean import run_clean
from proofmark.components.assessment.metrics import measure
from proofmark.components.errors import InputError
from proofmark.components.perturbations.sweep import bind, sweep_perturbation

SIZES = [(12, 20), (16, 8), (9, 9)]
MASKS = [np.random.default_rng(0).random(size) < 0.4 for size in SIZES]
X, Y = scenes(4, (16, 24))


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path)


def palette(mask):
    image = Image.fromarray(mask.astype(np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


def soft(mask):
    return np.where(mask, 255, 0).astype(np.uint8) ^ np.random.default_rng(0).integers(
        0, 30, mask.shape, np.uint8
    )


CODINGS = {
    "indices": lambda mask: mask.astype(np.uint8),
    "white": lambda mask: mask.astype(np.uint8) * 255,
    "one bit": lambda mask: mask,
    "16 bits": lambda mask: mask.astype(np.uint16),
    "white in 16 bits": lambda mask: mask.astype(np.uint16) * 65535,
    "soft": soft,
    "palette": palette,
    "grey as RGB": lambda mask: np.dstack([mask] * 3).astype(np.uint8) * 255,
    "red": lambda mask: mask[..., None] * np.array([200, 0, 0], np.uint8),
    "drawn on nothing": lambda mask: mask[..., None] * np.array([0, 0, 0, 255], np.uint8),
}


def tiles(folder, coding=CODINGS["white"], ending=""):
    for number, mask in enumerate(MASKS):
        save(np.where(mask, 200, 50).astype(np.uint8), folder / "images" / "ab"[number % 2] / f"{number}.png")
        save(coding(mask), folder / "masks" / "ab"[number % 2] / f"{number}{ending}.png")
    return str(folder)


def value(condition, metric):
    return measure(condition, [metric])[0].value


@pytest.mark.parametrize("coding", CODINGS)
def test_masks_of_different_sizes_keep_their_own_pixels(tmp_path, coding):
    _, subject, _ = opened(threshold_segmenter(), data={"path": tiles(tmp_path, CODINGS[coding], "_mask")})
    rows = run_clean(subject).rows
    assert sorted(rows["pixels"]) == sorted(mask.size for mask in MASKS) and rows["correct"].all()
    assert rows["labelled_1"].sum() == sum(mask.sum() for mask in MASKS) and len(subject.data.files) == 6


def test_a_mask_takes_the_class_of_its_folder(tmp_path):
    data = {"path": tiles(tmp_path), "mask_values": "folders", "groups": "folder"}
    _, subject, _ = opened(nn.Conv2d(1, 3, 1), data=data, model={"classes": ["sound", "b", "a"]})
    assert subject.data.batch(slice(None)).y.amax((1, 2)).tolist() == [2, 2, 1]
    assert subject.data.groups["folder"].tolist() == ["a", "a", "b"]


@pytest.mark.parametrize("fit", ["stretch", "pad"])
@pytest.mark.parametrize("entry", [{"method": "rotation", "levels": 35}, {"method": "crop", "levels": 0.4}])
def test_a_mask_follows_a_move_at_the_source(tmp_path, fit, entry):
    for number, (height, width) in enumerate([(60, 150), (120, 70)]):
        mask = np.zeros((height, width), np.uint8)
        mask[height // 4 : height // 2, width // 3 :] = 255
        save(mask, tmp_path / "images" / f"{number}.png")
        save(mask, tmp_path / "masks" / f"{number}.png")
    data, perturbations = {"path": str(tmp_path), "size": 96, "fit": fit}, [entry | {"stage": "source"}]
    spec, subject, _ = opened(threshold_segmenter(), data=data, perturbations=perturbations)
    (moved,) = sweep_perturbation(spec.perturbations[0], subject, 0)
    assert value(moved, "miou") > 0.95


def test_bad_masks_are_named(tmp_path):
    def refused(message, **data):
        with pytest.raises(InputError, match=message):
            opened(threshold_segmenter(), data={"path": str(tmp_path), **data})

    tiles(tmp_path, lambda mask: mask.astype(np.uint8) * 128)
    refused(r"data\.mask_values")
    refused("holds the value 128", mask_values=[0, 100])
    save(np.zeros((5, 5), np.uint8), tmp_path / "masks/b/1.png")
    refused("is 5×5, but its image is 16×8", mask_values=[0, 128])
    (tmp_path / "masks/b/1.png").unlink()
    refused("has no mask for")


def coco(folder, ids=(1, 2), scale=1):
    images, annotations = [], []
    for number, (x, boxes) in enumerate(zip(X, Y.tolist(), strict=True)):
        factor = scale * number + 1
        pixels = (x * 255).astype(np.uint8).transpose(1, 2, 0).repeat(factor, 0).repeat(factor, 1)
        save(pixels, folder / "images" / f"{number}.png")
        images.append(
            {"id": 7 + number, "file_name": f"{number}.png", "height": 16 * factor, "width": 24 * factor}
        )
        annotations += [
            {
                "image_id": 7 + number,
                "category_id": ids[int(label)],
                "bbox": [left * factor, top * factor, 8 * factor, 8 * factor],
            }
            for left, top, _, _, label in boxes
            if label >= 0
        ]
    categories = [{"id": number, "name": name} for number, name in zip(ids, ("red", "green"), strict=True)]
    (folder / "instances.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return folder / "instances.json"


def yolo(folder):
    coco(folder).unlink()
    (folder / "labels").mkdir()
    for number, boxes in enumerate(Y.tolist()):
        lines = [
            f"{label:.0f} {(x + 4) / 24} {(y + 4) / 16} {8 / 24} 0.5"
            for x, y, _, _, label in boxes
            if label >= 0
        ]
        (folder / "labels" / f"{number}.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return folder


def detecting(path, layout="yolov8", model=(), **data):
    model = {"input_shape": [3, 16, 24], **dict(model)}
    return opened(CellDetector(layout, (16, 24)), model=model, data={"path": str(path), **data})[1]


@pytest.mark.parametrize("layout", ["yolov8", "detr", "torchvision"])
@pytest.mark.parametrize("write", [coco, yolo, lambda folder: coco(folder, (0, 1)).parent])
def test_boxes_of_images_of_different_sizes(tmp_path, write, layout):
    clean = run_clean(detecting(write(tmp_path), layout))
    assert value(clean, "map") == 1 and clean.rows["objects"].sum() == (Y[..., 4] >= 0).sum()


def test_names_go_before_numbers(tmp_path):
    assert (
        value(run_clean(detecting(coco(tmp_path, (9, 3)), model={"classes": ["Red", "Green"]})), "map") == 1
    )
    with pytest.raises(InputError, match="are not the model's"):
        detecting(coco(tmp_path), model={"classes": ["cat", "dog"]})


def test_only_the_chosen_objects_count(tmp_path):
    (yolo(tmp_path) / "data.yaml").write_text("names: {0: red, 1: green}")
    rows = run_clean(detecting(tmp_path, objects="green")).rows
    assert rows["objects"].sum() == (Y[..., 4] == 1).sum() and rows["correct"].all()


def test_yolo_names_stay_as_written(tmp_path):
    (yolo(tmp_path) / "data.yaml").write_text("names: [007, 1.50]")
    assert detecting(tmp_path, model={"classes": ["007", "1.50"]}).data.classes == ("007", "1.50")


def test_padded_boxes_flip_within_their_own_image(tmp_path):
    flip = [{"method": "flip_horizontal", "levels": 1, "stage": "source"}]
    data = {"path": str(coco(tmp_path)), "size": [16, 48], "fit": "pad"}
    spec, subject, _ = opened(CellDetector(size=(16, 48)), data=data, perturbations=flip)
    batch = subject.data.batch(slice(None))
    moved, real = bind(spec.perturbations[0], subject, 0).moved(batch, 1), batch.y[..., 4] >= 0
    assert torch.allclose(moved.y[real][:, 0], 24 - batch.y[real][:, 2], atol=1e-4)
    assert subject.problem.correct(subject.judge.outputs(moved.x), moved.y).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"bbox"', '"box"', r"At annotations\.0\.bbox"),
        ('"image_id": 7', '"image_id": 70', "not listed"),
        ('"height": 16', '"height": 15', "would be misplaced"),
        ('"0.png"', '"gone.png"', "names the image gone"),
        ('"id": 8', '"id": 7', "2 images have the id 7"),
        ("]}", "", "not readable JSON"),
    ],
)
def test_bad_coco_is_named(tmp_path, old, new, message):
    file = coco(tmp_path)
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        detecting(file)


@pytest.mark.parametrize(
    "line", ["0 4 4 8 8", "0 0,5 0,5 0,2 0,2", "red 0.5 0.5 0.2 0.2", "0 0.5 0.5 0.2", "0 nan 0.5 0.2 0.2"]
)
def test_a_bad_yolo_line_is_named(tmp_path, line):
    (yolo(tmp_path) / "labels/1.txt").write_text(f"\n{line}")
    with pytest.raises(InputError, match=r"Line 2 of .*1\.txt"):
        detecting(tmp_path)
