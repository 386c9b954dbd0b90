"""Plain against hardened models on the magnetic-tile defects, split so that a tile's exposures stay together.

python benchmarks/magnetic_tile.py magnetic_tile/images --out build/magnetic_tile
"""

import argparse
import re
from pathlib import Path

import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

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
    tiles = listing(options.images)
    # Some defects have only a few tiles, so each side must get its share of every class.
    sides = next(StratifiedGroupKFold(3).split(tiles, tiles["defect"], tiles["tile"]))
    for side, rows in zip(("train", "test"), sides, strict=True):
        tiles.iloc[rows].to_csv(options.out / f"{side}.csv", index=False)
    data = {"target": "defect", "keep_together": "tile", "size": 64}
    faults = [
        {"method": name, "severities": [1, 2]} for name in ("gaussian_noise", "gaussian_blur", "darkness")
    ]
    spec = {
        "name": "magnetic-tile",
        "data": data | {"path": options.out / "test.csv"},
        "train": {
            "method": [
                "vanilla",
                {"method": "pgd", "eps": "2/255", "steps": 3},
                {"method": "trades", "eps": "2/255", "steps": 3},
                {"method": "corruption", "perturbations": faults},
            ],
            "architecture": "resnet",
            "data": data | {"path": options.out / "train.csv"},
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
