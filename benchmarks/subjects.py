"""Models and data that no method was tuned on, made from a seed and kept in a folder.

    python benchmarks/subjects.py FOLDER vit 40    # prints the `model` and `data` of a spec

The weights are random, with the outputs standardised so that every class is predicted. A label is the model's own
prediction, except for every tenth sample.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from onnxruntime import InferenceSession
from PIL import Image
from torch import nn
from torchvision.models import VisionTransformer, resnet18

COLUMNS = 40


def mlp(*widths: int) -> nn.Module:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    for layer in layers[::2]:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def convnet(classes: int) -> nn.Module:
    layers = [layer for pair in pairwise((3, 24, 48, 96)) for layer in (nn.Conv2d(*pair, 3, 2, 1), nn.ReLU())]
    return nn.Sequential(*layers, mlp(96 * 16, 256, classes))


def vit() -> nn.Module:
    network = VisionTransformer(64, 8, num_layers=4, num_heads=4, hidden_dim=128, mlp_dim=256, num_classes=10)
    network.heads.head.reset_parameters()  # torchvision starts it at zero.
    return network


@dataclass(frozen=True)
class Subject:
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    stored_as: str
    small: int
    """The number of samples in a small run."""


SUBJECTS = {
    "wide_mlp": Subject(lambda: mlp(784, 2048, 2048, 10), (1, 28, 28), ".npz", 200),
    "deep_mlp": Subject(lambda: mlp(COLUMNS, *[32] * 24, 5), (COLUMNS,), ".npz", 500),
    "vit": Subject(vit, (3, 64, 64), ".npz", 40),
    "images_224": Subject(lambda: resnet18(num_classes=6), (3, 224, 224), "folder", 10),
    "classes_100": Subject(lambda: convnet(100), (3, 32, 32), ".npz", 200),
    "table": Subject(lambda: mlp(COLUMNS, 64, 64, 2), (COLUMNS,), ".csv", 100_000),
}


def samples(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Rows of a table, or smooth 8-bit images with a little grain."""
    generator = torch.Generator().manual_seed(count)
    if len(shape) == 1:
        return torch.randn(count, *shape, generator=generator).round(decimals=3).numpy()
    coarse = torch.rand(count, shape[0], 7, 7, generator=generator)
    images = nn.functional.interpolate(coarse, shape[1:], mode="bilinear")
    return (images * 245 + 10 * torch.rand(images.shape, generator=generator)).byte().numpy()


def as_input(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float32) / 255 if x.dtype == np.uint8 else x


def write_model(subject: Subject, file: Path) -> None:
    torch.manual_seed(0)
    network, x = subject.build().eval(), torch.from_numpy(as_input(samples(subject.shape, 32)))
    last = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]
    with torch.no_grad():
        deviation, mean = torch.std_mean(network(x), dim=0)
        last.weight *= 3 / deviation[:, None]
        last.bias.copy_((last.bias - mean) * 3 / deviation)
    batch = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(network, (x[:2],), file, dynamic_shapes=batch, external_data=False, verbose=False)


def write_data(subject: Subject, model: Path, path: Path, count: int) -> None:
    x, session = samples(subject.shape, count), InferenceSession(model)
    name, pieces = session.get_inputs()[0].name, np.array_split(x, max(1, x.size >> 21))
    scores = np.concatenate([session.run(None, {name: as_input(piece)})[0] for piece in pieces])
    y = scores.argmax(1)
    y[::10] = (y[::10] + 1) % scores.shape[1]
    if path.suffix == ".npz":
        np.savez(path, x=x, y=y)
    elif path.suffix == ".csv":
        table = pd.DataFrame(x).add_prefix("x").assign(site=np.resize(list("abcdefg"), count), label=y)
        table.to_csv(path, index=False)
    else:
        for number, (image, label) in enumerate(zip(x, y, strict=True)):
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.transpose(1, 2, 0)).save(path / str(label) / f"{number}.jpg", quality=95)


def sections(folder: Path, name: str, count: int) -> dict[str, dict[str, object]]:
    """The `model` and `data` of a spec. Their files are written if the folder lacks them."""
    subject, folder = SUBJECTS[name], folder.resolve()
    model, data = (
        folder / f"{name}.onnx",
        folder / f"{name}-{count}{subject.stored_as.removeprefix('folder')}",
    )
    folder.mkdir(parents=True, exist_ok=True)
    if not model.exists():
        write_model(subject, model)
    if not data.exists():
        write_data(subject, model, data, count)
    columns = {"target": "label", "groups": ["site"], "drop": ["site"]} if data.suffix == ".csv" else {}
    return {"model": {"path": str(model)}, "data": {"path": str(data), **columns}}


if __name__ == "__main__":
    print(json.dumps(sections(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))))
