"""Run the example spec of each use case through the command line. docs/use-cases.md lists the data."""

import argparse
import secrets
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from time import perf_counter

EXAMPLES = Path(__file__).parents[1] / "conf" / "examples"
USE_CASES = {
    "surface-inspection": ("magnetic_tile", "improve"),
    "acasxu": ("acasxu", "verify"),
    "segmentation": ("tile_segmentation", "improve", "verify"),
    "detection": ("coco_detection", "evaluate"),
    "counting": ("coco_counting", "evaluate"),
    "similarity": ("tile_similarity", "evaluate"),
    "forecasting": ("bike_sharing", "improve", "verify"),
    "text": ("sst2", "evaluate"),
    "defences": ("mnist_defences", "improve"),
    "safeguard": ("mnist_safeguard", "improve"),
    "watermark": ("mnist_watermark", "improve"),
    "overlap": ("mnist_overlap", "improve"),
}
"""Each one's spec, and the flows to run on it in turn."""
OUTCOMES = {0: "every requirement met", 1: "a requirement unmet or undetermined"}
"""The exit codes of a run that finished."""


def run(spec: str, flow: str, folder: Path) -> tuple[int, Path]:
    """A spec that trains names `<spec>_model` as its model, so that is where `improve` writes."""
    out = folder / f"{spec}_{'model' if flow == 'improve' else flow}"
    file = shutil.copy(EXAMPLES / f"{spec}.yaml", folder)
    return subprocess.call([Path(sys.executable).with_name("proofmark"), flow, file, "--out", out]), out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--only", nargs="*", choices=USE_CASES, help="default: all")
    parser.add_argument("--out", type=Path, default=Path("build/use-cases"), help="gets a new folder")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder. docs/use-cases.md says what it must hold.")
    options.out.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="run-", dir=options.out))
    # The specs' paths start at the spec, so the data sets are linked in beside their copies.
    for entry in filter(Path.is_dir, options.data.resolve().iterdir()):
        (folder / entry.name).symlink_to(entry)
    (folder / "key.txt").write_text(secrets.token_hex(32))  # For the watermark.
    lines, failed = [], False
    for name in options.only or USE_CASES:
        spec, *flows = USE_CASES[name]
        for flow in flows:
            print(f"\n== {name}: proofmark {flow} {spec}.yaml", flush=True)
            started = perf_counter()
            code, out = run(spec, flow, folder)
            outcome = (
                f"{OUTCOMES[code]}: {out}/report.html" if code in OUTCOMES else f"FAILED with code {code}"
            )
            lines.append(f"{name:20}{flow:10}{perf_counter() - started:5.0f} s  {outcome}")
            if code not in OUTCOMES:
                failed = True
                break
    print("", *lines, sep="\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
