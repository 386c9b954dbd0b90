"""Times Proofmark's image corruptions beside imagecorruptions, kornia and torchvision, then a whole sweep."""

import argparse
import resource
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib import import_module
from math import tan
from pathlib import Path
from time import process_time
from types import SimpleNamespace
from typing import Any

from proofmark.components.perturbations.perturbation import Perturbation  # First: it switches telemetry off.

# isort: split
import numpy as np
import torch

from proofmark.components.data.dataset import Dataset
from proofmark.components.perturbations.disturbance import Disturbance
from proofmark.components.perturbations.perturbation import WeightPerturbation
from proofmark.components.perturbations.scene import Scene
from proofmark.components.perturbations.sweep import sweep_perturbation
from proofmark.components.subject import Subject
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec import Spec

SEVERITY = 3
BATCHES = {32: 512, 224: 12}
SECONDS_EACH = 0.12
Corrupt = Callable[[torch.Tensor, float], object]
IN_IMAGECORRUPTIONS = {
    "gaussian_noise": "gaussian_noise",
    "poisson_noise": "shot_noise",
    "salt_and_pepper": "impulse_noise",
    "gaussian_blur": "gaussian_blur",
    "defocus_blur": "defocus_blur",
    "motion_blur_horizontal": "motion_blur",
    "motion_blur_vertical": "motion_blur",
    "contrast": "contrast",
    "brightness": "brightness",
    "jpeg": "jpeg_compression",
    "fog": "fog",
    "snow": "snow",
}


def import_imagecorruptions() -> Any:
    """It uses three names that today's setuptools, NumPy and scikit-image have dropped."""
    from skimage.filters import gaussian

    sys.modules["pkg_resources"] = SimpleNamespace(resource_filename=None)  # type: ignore[assignment]
    np.float_ = np.float64  # type: ignore[attr-defined]
    module: Any = import_module("imagecorruptions.corruptions")
    module.gaussian = lambda x, sigma, multichannel=False: gaussian(
        x, sigma, channel_axis=-1 if multichannel else None
    )
    return import_module("imagecorruptions")


def kornia_methods() -> dict[str, Corrupt]:
    from kornia import augmentation, enhance, filters, geometry

    def each(x: torch.Tensor, *values: float) -> torch.Tensor:
        return torch.tensor(values, dtype=x.dtype).expand(len(x), -1)

    return {
        "gaussian_noise": lambda x, s: augmentation.RandomGaussianNoise(std=s, p=1)(x).clamp(0, 1),
        "salt_and_pepper": lambda x, s: augmentation.RandomSaltAndPepperNoise(s, p=1)(x),
        "gaussian_blur": lambda x, s: filters.gaussian_blur2d(x, 2 * int(4 * s + 0.5) + 1, (s, s)),
        "motion_blur_horizontal": lambda x, n: filters.box_blur(x, (1, int(n))),
        "motion_blur_vertical": lambda x, n: filters.box_blur(x, (int(n), 1)),
        "contrast": lambda x, s: enhance.adjust_contrast_with_mean_subtraction(x, 1 - s),
        "darkness": lambda x, s: enhance.adjust_brightness_accumulative(x, 1 - s),
        "desaturation": lambda x, s: enhance.adjust_saturation_with_gray_subtraction(x, 1 - s),
        "jpeg": lambda x, s: enhance.jpeg_codec_differentiable(x, torch.tensor([100.0 - s])),
        "rotation": lambda x, s: geometry.rotate(x, each(x, s)[:, 0]),
        "translation": lambda x, s: geometry.translate(x, each(x, s, 0)),
        "shear": lambda x, s: geometry.shear(x, each(x, tan(np.radians(s)), 0)),
        "zoom": lambda x, s: geometry.scale(x, each(x, 1 + s, 1 + s)),
        "flip_horizontal": lambda x, s: augmentation.RandomHorizontalFlip(p=s)(x),
    }


def torchvision_methods() -> dict[str, Corrupt]:
    from torchvision.transforms import v2

    f, bilinear = v2.functional, v2.InterpolationMode.BILINEAR
    return {
        "gaussian_noise": lambda x, s: f.gaussian_noise(x, sigma=s),
        "gaussian_blur": lambda x, s: f.gaussian_blur(x, 2 * int(4 * s + 0.5) + 1, float(s)),
        "contrast": lambda x, s: f.adjust_contrast(x, 1 - s),
        "darkness": lambda x, s: f.adjust_brightness(x, 1 - s),
        "desaturation": lambda x, s: f.adjust_saturation(x, 1 - s),
        "jpeg": lambda x, s: f.to_dtype(
            f.jpeg(f.to_dtype(x, torch.uint8, True), int(100 - s)), x.dtype, True
        ),
        "rotation": lambda x, s: f.rotate(x, s, bilinear),
        "translation": lambda x, s: f.affine(x, 0, [s, 0], 1, [0, 0], bilinear),
        "shear": lambda x, s: f.affine(x, 0, [0, 0], 1, [s, 0], bilinear),
        "zoom": lambda x, s: f.affine(x, 0, [0, 0], 1 + s, [0, 0], bilinear),
    }


def rate(count: int, work: Callable[..., object], *arguments: Any) -> float:
    """Images per CPU second in the best of at least three runs, so that the first can warm up."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < SECONDS_EACH:
        started = process_time()
        work(*arguments)
        times.append(process_time() - started)
    return count / min(times)


def corruption_rows(pictures: np.ndarray, side: int, only: list[str]) -> Iterator[str]:
    """Each contender takes the form that it is made for: 8-bit images one by one, or a float batch."""
    package, libraries = import_imagecorruptions(), (kornia_methods(), torchvision_methods())
    x = torch.from_numpy(pictures[: BATCHES[side]]).permute(0, 3, 1, 2) / 255
    x = torch.nn.functional.interpolate(x, side, mode="bilinear").contiguous()
    singles = (x[: len(x) // 4] * 255).byte().permute(0, 2, 3, 1).contiguous().numpy()
    rows = np.arange(len(x))
    data = Dataset("image", x.shape[1:], rows, rows, x.numpy().__getitem__, input_range=(0, 1))
    batch = data.batch(rows)

    def one_by_one(name: str) -> None:
        for image in singles:
            package.corrupt(image, SEVERITY, name)

    for name in only or dict.fromkeys([*IN_IMAGECORRUPTIONS, *libraries[0], *libraries[1]]):
        # imagecorruptions has only the levels for 224 pixels, so everyone takes those.
        level = Perturbation.named(name).presets[SEVERITY - 1]
        ours = rate(len(x), Disturbance(Perturbation.named(name)(), Scene(data), 0), batch, level)
        twin = IN_IMAGECORRUPTIONS.get(name)
        theirs = [twin and rate(len(singles), one_by_one, twin)]
        theirs += [name in each and rate(len(x), each[name], x, level) for each in libraries]
        ratios = " | ".join(f"{ours / each:.1f}x" if each else "" for each in theirs)
        yield f"| {name} | {side} | {ours:,.0f} | {ratios} |"


def resnet(folder: Path, count: int) -> Subject:
    from proofmark.components.models.load import open_model

    model, images = folder / "models" / "cifar10_resnet20_std.onnx", folder / "cifar10" / "test.npz"
    spec = Spec.model_validate({"model": {"path": model}, "data": {"path": images, "limit": count}})
    source = open_model(spec.model, trust_code=False)
    return subject_of(spec, source, data_of(spec, spec.data, source))[0]


def sweep_cost(folder: Path, count: int) -> str:
    """Every image perturbation at its five presets, with its metrics, against onnxruntime at its best batch size."""
    from proofmark.components.assessment.metrics import measure
    from proofmark.components.models.onnx_runtime import read_onnx, start_session

    subject = resnet(folder, count)
    session = start_session(read_onnx(subject.model.files[0]))
    x, name = subject.data.batch(slice(None)).x.numpy(), session.get_inputs()[0].name

    def infer(size: int) -> None:
        for start in range(0, count, size):
            session.run(None, {name: x[start : start + size]})

    best = max((4, 16, 64), key=lambda size: rate(count, infer, size))
    methods = [
        each()
        for each in Perturbation.registered().values()
        if "image" in each.needs.data and not issubclass(each, WeightPerturbation)
    ]
    ours = bare = 0.0
    for method in methods:  # In turns, so that a busy machine slows both alike.
        sweep_perturbation(method, replace(subject, data=subject.data.subset(slice(1))), 0)
        started = process_time()
        measured = [measure(one, ("accuracy",)) for one in sweep_perturbation(method, subject, 0)]
        ours, started = ours + process_time() - started, process_time()
        for _ in measured:
            infer(best)
        bare += process_time() - started
    return f"{len(methods)} methods × 5 levels × {count} images: {ours:.1f} s, bare {bare:.1f} s: {ours / bare:.2f}x"


def peak_megabytes(count: int, levels: int) -> int:
    """Images of 224 pixels, read on demand, through a model that costs nothing."""
    from proofmark.components.models.model import Model
    from proofmark.components.problems.classification import Classification

    def read(positions: np.ndarray) -> np.ndarray:
        return np.full((len(positions), 3, 224, 224), 0.5, np.float32)

    data = Dataset("image", (3, 224, 224), np.arange(count), np.zeros(count, int), read, input_range=(0, 1))
    subject = Subject(Model(lambda x: x[:, :, 0, 0].clone(), None, None), data, Classification())  # type: ignore[arg-type]
    noise = Perturbation.named("gaussian_noise")(levels=tuple(np.linspace(0.01, 0.5, levels)))
    sweep_perturbation(noise, subject, 0)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main() -> None:
    every = ["memory", "corruptions", "sweep"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds cifar10/test.npz and models/cifar10_resnet20_std.onnx")
    parser.add_argument(
        "--peers", type=Path, default=Path("build/peers"), help="where `make peers` installed them"
    )
    parser.add_argument("--work", nargs="+", choices=every, default=every)
    parser.add_argument("--only", nargs="+", default=[], help="the corruptions to time")
    options = parser.parse_args()
    sys.path.append(str(options.peers))
    warnings.simplefilter("ignore")
    if "memory" in options.work:  # First, since a child process starts with its parent's peak.
        for count, levels in ((100, 2), (100, 20), (1000, 2)):
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
                peak = pool.submit(peak_megabytes, count, levels).result()
            print(f"Peak memory, {count} images × {levels} levels: {peak} MB", flush=True)
    if "corruptions" in options.work:
        pictures = np.load(options.data / "cifar10" / "test.npz")["x"]
        print(
            "| Corruption | Side | Images/s | imagecorruptions | kornia | torchvision |\n" + "|---" * 6 + "|"
        )
        for side in BATCHES:
            for row in corruption_rows(pictures, side, options.only):
                print(row, flush=True)
    if "sweep" in options.work:
        print("Sweep on ResNet-20,", sweep_cost(options.data, 128))


if __name__ == "__main__":
    main()
