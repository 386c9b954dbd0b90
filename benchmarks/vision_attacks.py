"""Times the patch attack and PGD on a detector beside ART's, on the same model, images and budget."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

from proofmark.components.assessment.metric import Rows  # First, as it switches telemetry off.

# isort: split
import numpy as np
import torch
from art.attacks.evasion import AdversarialPatchPyTorch, ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from art.estimators.object_detection import PyTorchObjectDetector
from attack_contenders import examples_of, opened
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import AutoModelForObjectDetection

from proofmark.components.assessment.metrics import named
from proofmark.components.attacks.attack import Attack
from proofmark.components.subject import Subject

DETECTOR = "facebook/detr-resnet-50"
SIDE, PLACE, PATCH_STEPS = 4, (14, 14), 30
Race = tuple[Subject, dict[str, Callable[[], Tensor]]]


def ours(subject: Subject, method: str, **settings: Any) -> Tensor:
    attack = Attack.named(method).model_validate(settings)
    return examples_of(attack, subject, subject.data.batch(slice(None)).x)[0]


class TrainingLoss(nn.Module):
    """DETR as ART wants a detector. Its weights are frozen, which spares ART their gradients."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.network = AutoModelForObjectDetection.from_pretrained(DETECTOR).requires_grad_(False)
        self.normalisation = subject.model.normalisation

    def forward(self, x: Tensor, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        assert self.normalisation is not None
        (mean, std), size = self.normalisation, torch.tensor([x.shape[3], x.shape[2]] * 2)
        labels = [
            {"class_labels": one["labels"], "boxes": box_convert(one["boxes"] / size, "xyxy", "cxcywh")}
            for one in targets
        ]
        return {"loss": self.network.eval()((x - mean) / std, labels=labels).loss}


def detector_race(data: Path, images: int, eps: float = 2 / 255, steps: int = 10) -> Race:
    subject = opened({"path": DETECTOR}, {"path": data / "coco_sample", "size": [288, 384], "limit": images})
    _, x, y = subject.data.batch(slice(None))
    boxes = [image[image[:, 4] >= 0].numpy() for image in y]
    targets = [{"boxes": image[:, :4], "labels": image[:, 4].astype(np.int64)} for image in boxes]
    estimator = PyTorchObjectDetector(
        TrainingLoss(subject), subject.data.shape, clip_values=(0, 1), attack_losses=("loss",)
    )
    attack = ProjectedGradientDescent(estimator, eps=eps, eps_step=eps / 4, max_iter=steps, verbose=False)
    return subject, {
        f"ART PGD, {steps} steps": lambda: torch.from_numpy(attack.generate(x.numpy(), targets)),
        **{
            f"pgd, {precision}": partial(ours, subject, "pgd", eps=eps, steps=steps, precision=precision)
            for precision in ("auto", "float32")
        },
    }


def art_patch(subject: Subject, together: bool) -> Tensor:
    """One patch for all images, as ART is meant to be used, or one for each, as Proofmark paints them."""
    _, x, y = subject.data.batch(slice(None))
    network = deepcopy(subject.model.module())
    estimator = PyTorchClassifier(network, nn.CrossEntropyLoss(), subject.data.shape, 10, clip_values=(0, 1))
    painted = []
    for images, labels in zip(*(each.split(len(x) if together else 1) for each in (x, y)), strict=True):
        attack = AdversarialPatchPyTorch(
            estimator,
            rotation_max=0,
            learning_rate=0.1,
            max_iter=PATCH_STEPS,
            batch_size=len(images),
            patch_shape=(3, SIDE, SIDE),
            patch_location=PLACE,
            patch_type="square",
            targeted=False,
            verbose=False,
        )
        attack.generate(images.numpy(), np.eye(10, dtype=np.float32)[labels.numpy()])
        painted.append(attack.apply_patch(images.numpy(), scale=SIDE / x.shape[2]))
    return torch.from_numpy(np.concatenate(painted)).float()


def patch_race(data: Path, images: int) -> Race:
    model = {"path": data / "models" / "cifar10_resnet20_std.onnx"}
    subject = opened(model, {"path": data / "cifar10" / "test.npz", "limit": images})
    patch = partial(ours, subject, "patch", eps=(SIDE / 32) ** 2, steps=PATCH_STEPS)
    return subject, {
        "ART patch, one for all": partial(art_patch, subject, True),
        "ART patch, one for each": partial(art_patch, subject, False),
        "patch, in the same place": partial(patch, place=PLACE, tries=1),
        "patch, anywhere": patch,
    }


def results(subject: Subject, contenders: dict[str, Callable[[], Tensor]]) -> Iterator[str]:
    """Everyone's examples are scored alike, by the model's own runtime."""
    _, x, y = subject.data.batch(slice(None))
    for name, attack in {"clean": lambda: x, **contenders}.items():
        torch.manual_seed(0)
        started, examples = process_time(), attack()
        seconds = process_time() - started
        rows = Rows(subject.problem.columns(subject.judge.outputs(examples), y))
        figures = (f"{metric} {named(metric).value(rows):.3f}" for metric in subject.problem.metrics)
        yield f"  {name:26}{seconds:7.1f} CPU s  {', '.join(figures)}"


def main() -> None:
    races = {"patch": (patch_race, 50), "detector": (detector_race, 4)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds coco_sample, cifar10 and models")
    parser.add_argument("--work", nargs="+", choices=races, default=[*races])
    parser.add_argument("--images", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for work in options.work:
        race, images = races[work]
        print(f"\n{work}: {options.images or images} images")
        for line in results(*race(options.data, options.images or images)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
