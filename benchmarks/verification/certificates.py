"""The open gap of the bracket on CIFAR-10, and the memory that bounds take on 100×100 images.

python benchmarks/verification/certificates.py DATA gap
python benchmarks/verification/certificates.py DATA memory
"""

import argparse
import resource
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from proofmark.components.models.load import open_model
from proofmark.components.verification.certificates import certify
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec_file import load_spec


def report(sections: dict[str, Any], methods: list[str], **question: Any) -> None:
    spec = load_spec(sections | {"certificates": [{"method": method, **question} for method in methods]})
    source = open_model(spec.model, trust_code=False)
    subject, _ = subject_of(spec, source, data_of(spec, spec.data, source))
    for certificate in spec.certificates:
        [condition] = certify(certificate, subject, spec.constraints.domain(subject.data))
        counts = ", ".join(
            f"{(condition.rows.verdict == word).sum()} {word}" for word in ("proven", "broken", "open")
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{certificate.method}: {counts}; {condition.seconds:.1f} s; peak so far {peak:.0f} MB",
            flush=True,
        )


def gap(data: Path) -> None:
    normalize = {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]}
    model = {"path": data / "models/cifar10_resnet2b_adv_raw.onnx", "normalize": normalize}
    sections = {"model": model, "data": {"path": data / "cifar10/test.npz", "limit": 100}}
    report(sections, ["crown", "auto"], eps="2/255", timeout=10)


def memory(data: Path) -> None:
    """An untrained network of 420,064 ReLUs. Dominance makes it bound every image, right or wrong."""
    torch.manual_seed(0)
    blocks = [
        layer
        for (before, after), stride in zip(pairwise((1, 16, 16, 32, 32)), (1, 1, 2, 2), strict=True)
        for layer in (nn.Conv2d(before, after, 3, stride, 1), nn.ReLU())
    ]
    module = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 25 * 25, 64), nn.ReLU(), nn.Linear(64, 6))
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(module.eval(), (torch.zeros(1, 1, 100, 100),), path, verbose=False)
        sections = {"model": {"path": path}, "data": {"path": data / "magnetic_tile/images", "sample": 6}}
        report(sections, ["interval", "zonotope", "crown"], eps="1/255", timeout=60, dominance=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=["gap", "memory"])
    options = parser.parse_args()
    {"gap": gap, "memory": memory}[options.what](options.data.resolve())
