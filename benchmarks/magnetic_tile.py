"""Plain against hardened models on the magnetic-tile defects, split so that a tile's exposures stay together.

python benchmarks/magnetic_tile.py magnetic_tile/images --out build/magnetic_tile
"""

import argparse
import re
from pathlib import Path

import pandas as pd

from proofmark import improve
from proofmark.terminal import show_result

GAP = 2000
"""Files are numbered in the order of taking. The data names no tiles, so a longer gap is taken for a new one."""


def listing(images: Path) -> pd.DataFrame:
    """Neighbouring tiles may be merged into one group, which costs no more than a coarser split."""
    files = sorted(images.resolve().glob("*/*.jpg"), key=number)
    table = pd.DataFrame({"image": files, "defect": [file.parent.name for file in files]})
    return table.assign(tile=(table["image"].map(number).diff() > GAP).cumsum())


def number(file: Path) -> int:
    return int(re.findall(r"\d+", file.stem)[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=60)
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    listing(options.images).to_csv(options.out / "tiles.csv", index=False)
    data = {"path": options.out / "tiles.csv", "target": "defect", "keep_together": "tile", "size": 96}
    faults = [
        {"method": name, "severities": [1, 2]} for name in ("gaussian_noise", "gaussian_blur", "darkness")
    ]
    spec = {
        "name": "magnetic-tile",
        "data": data | {"split": {"take": "test", "share": 0.3}},
        "train": {
            "method": [
                "vanilla",
                {"method": "pgd", "eps": "2/255", "steps": 3},
                {"method": "trades", "eps": "2/255", "steps": 3},
                {"method": "corruption", "perturbations": faults},
            ],
            "architecture": "resnet",
            "data": data | {"split": {"take": "train", "share": 0.3}},
            "epochs": options.epochs,
            "batch_size": 16,
            "shift": 4,
            "flip": True,
        },
        "attacks": [{"method": "pgd", "eps": "2/255"}, {"method": "strong", "eps": "2/255"}],
        "perturbations": [fault | {"severities": 2} for fault in faults],
    }
    show_result(improve(spec, options.out / "run"))


if __name__ == "__main__":
    main()
