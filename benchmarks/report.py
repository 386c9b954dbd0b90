"""What `report.html` costs: CPU time to write it, its size, and the time that Chromium takes to show it."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from unittest.mock import patch

from proofmark import evaluate  # First: it switches telemetry off.

# isort: split
import numpy as np
import torch
from playwright.sync_api import sync_playwright

from proofmark.components.reporting.material import Material
from proofmark.components.reporting.report import write_report

SIZES = {"small": (200, 10, 2), "large": (50_000, 200, 20)}
"""Samples, classes, and perturbations of five levels each."""


def run(folder: Path, samples: int, classes: int, perturbations: int) -> float:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, classes))
    x = torch.rand(samples, 3, 8, 8)
    model[1].bias.data -= model(x).mean(0).detach()
    spec = {
        "attacks": [{"method": "fgsm", "eps": ["1/255", "2/255", "4/255", "8/255"]}],
        "perturbations": [{"method": "contrast", "name": f"fault {n}"} for n in range(perturbations)],
    }
    seconds = []

    def timed(material: Material) -> None:
        started = process_time()
        write_report(material)
        seconds.append(process_time() - started)

    with patch("proofmark.tasks.reporting.write_report", timed):
        evaluate(spec, folder, model=model, data=(x.numpy(), np.asarray(model(x).argmax(1))))
    return seconds[0]


def browser_seconds(page: Path) -> float:
    """The CPU time of the page's main thread, from opening the file to a finished layout."""
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tools = tab.context.new_cdp_session(tab)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})
        tab.goto(page.as_uri())
        tab.evaluate("document.body.offsetHeight")
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(one["value"] for one in metrics if one["name"] == "TaskDuration")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        written = {name: run(Path(scratch, name), *size) for name, size in SIZES.items()}
        for name, seconds in written.items():
            page = Path(scratch, name, "report.html")
            size = page.stat().st_size / 1000
            print(
                f"{name}: written in {seconds:.2f} s, {size:.0f} kB, shown in {browser_seconds(page):.2f} s"
            )
