"""Time an epoch of PGD-10 and of TRADES beside ART's trainers, on the same network, samples and cores.

python benchmarks/training.py --data mnist/train.npz --eps 0.3 --architecture convnet resnet
"""

import argparse
import resource
from copy import deepcopy
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.defences.trainer import AdversarialTrainerMadryPGD, AdversarialTrainerTRADESPyTorch
from art.estimators.classification import PyTorchClassifier

from proofmark.components.problems.classification import Classification
from proofmark.components.training.course import Course
from proofmark.components.training.network import fresh_network
from proofmark.conf.intake import data_of, device_of
from proofmark.conf.spec_file import load_spec

STEPS, BATCH, HELD_OUT = 10, 64, 0.05


class Whole(torch.nn.Module):
    """ART's TRADES takes the first layer of a Sequential for its output."""

    def __init__(self, network):
        super().__init__()
        self.network = deepcopy(network)

    def forward(self, x):
        return self.network(x)


def ours(trainer, network, data, device):
    history = trainer.fit(network, Course(data, Classification(), device=device)).history
    return min(epoch.seconds for epoch in history.epochs)


def theirs(trainer, network, data, device):
    """ART trains on the samples that we train on, and validates on none."""
    _, x, y = data.batch(slice(round(len(data) * (1 - HELD_OUT))))
    network, classes, seconds = Whole(network), int(data.y.max()) + 1, []
    classifier = PyTorchClassifier(
        network,
        torch.nn.CrossEntropyLoss(),
        data.shape,
        classes,
        torch.optim.AdamW(network.parameters(), 3e-3),
        clip_values=data.input_range,
        device_type="cpu" if device == "cpu" else "gpu",
    )
    walk = {"eps": trainer.eps, "eps_step": trainer.eps / 4, "max_iter": STEPS, "num_random_init": 1}
    if trainer.method == "pgd":
        peer = AdversarialTrainerMadryPGD(classifier, 1, BATCH, **walk)
    else:
        attack = ProjectedGradientDescent(classifier, batch_size=BATCH, verbose=False, **walk)
        peer = AdversarialTrainerTRADESPyTorch(classifier, attack, beta=6)
    for _ in range(trainer.epochs):
        started = perf_counter()
        peer.fit(x.numpy(), np.eye(classes, dtype=np.float32)[y], batch_size=BATCH, nb_epochs=1)
        seconds.append(perf_counter() - started)
    return min(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--eps", required=True)
    parser.add_argument("--architecture", nargs="+", default=["convnet", "resnet"])
    parser.add_argument("--samples", type=int, default=1024)
    options = parser.parse_args()
    print(f"{torch.get_num_threads()} thread(s); the quicker of two epochs")
    for architecture in options.architecture:
        section = {
            "method": ["pgd", "trades"],
            "architecture": architecture,
            "data": {"path": options.data, "limit": options.samples},
            "eps": options.eps,
            "steps": STEPS,
            "epochs": 2,
            "batch_size": BATCH,
            "validation_share": HELD_OUT,
        }
        spec = load_spec({"train": section})
        data = data_of(spec, spec.train[0].data, None)
        for trainer in spec.train:
            network = fresh_network(trainer.architecture, data, 0)
            mine, peer = (time(trainer, network, data, device_of(spec)) for time in (ours, theirs))
            print(f"{architecture} {trainer.method}: {mine:.2f} s, ART {peer:.2f} s, {peer / mine:.1f}x")
    print(f"Peak memory of both: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
