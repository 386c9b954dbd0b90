"""Prefect's and MLflow's own pages in Chromium. Screenshots stay in the test's folder."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from running_stack import until
from threshold_file import save_grid

pytestmark = [
    pytest.mark.xdist_group("stack"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]
PATIENCE = 90_000


@pytest.fixture
def page(stack, tmp_path):
    """Logged in to Prefect."""
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(viewport={"width": 1300, "height": 1000})
        context.set_default_timeout(PATIENCE)
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        page = context.new_page()
        page.goto(stack.connection["prefect"])
        page.get_by_placeholder("admin:pass").fill((stack.home / "stack" / "login").read_text().strip())
        page.get_by_role("button", name="Login").click()
        page.get_by_role("link", name="Deployments").click()
        yield page
        page.screenshot(path=tmp_path / "last.png")


def open_form(stack, page, deployment):
    found = stack.get(f"/deployments/name/{deployment}")["id"]
    page.goto(f"{stack.connection['prefect']}/deployments/deployment/{found}/run")


def fill(page, **answers):
    for field, answer in answers.items():
        if isinstance(answer, list):
            page.get_by_role("button", name=f"Select {field}").click()
            for option in answer:
                page.get_by_role("option", name=option, exact=True).click()
            page.keyboard.press("Escape")
            # Once closed, a list takes the focus back, which would close the next one.
            expect(page.get_by_role("option")).to_have_count(0)
            expect(page.locator("button:focus")).to_be_visible()
        else:
            page.get_by_role("textbox", name=re.compile(f"^{field} ")).fill(str(answer))


def submit(page):
    """On a busy machine SQLite may be locked, and a user would click again."""

    def served():
        with page.expect_response(re.compile("create_flow_run")) as answer:
            page.get_by_role("button", name="Submit").click()
        return answer.value.status != 503 and answer.value

    answer = until(served)
    assert answer.ok, answer.text()
    return answer.json()["id"]


def test_the_custom_form_runs_and_leads_to_the_report(stack, page, threshold_files, tmp_path):
    save_grid(tmp_path / "grid.npz", 20)
    open_form(stack, page, "audit/audit-custom")
    fill(page, model=tmp_path / "model.onnx", data=tmp_path / "grid.npz", budgets="0.05, 0.1")
    fill(
        page,
        attacks=["fgsm"],
        verifier=["interval"],
        perturbations=["gaussian_noise"],
        metrics=["accuracy", "f1"],
    )
    page.screenshot(path=tmp_path / "form.png", full_page=True)
    run = submit(page)
    state = stack.wait(run)
    assert state["type"] == "COMPLETED" and "now the baseline" in state["message"], state["message"]

    page.goto(f"{stack.connection['prefect']}/runs/flow-run/{run}")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("Summary").first.click()
    expect(page.get_by_role("row", name="worst linf 0.1 accuracy 0.8 20")).to_be_visible()
    page.screenshot(path=tmp_path / "summary.png", full_page=True)
    page.goto(page.get_by_role("link", name="Report").get_attribute("href"))
    report = page.frame_locator("iframe").locator("body")
    for word in ("fgsm", "interval", "gaussian"):
        expect(report).to_contain_text(word, ignore_case=True)
    page.screenshot(path=tmp_path / "report.png")
