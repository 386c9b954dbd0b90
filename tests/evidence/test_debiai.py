"""The real client against a stand-in for the server, which answers as debiai-gui 1.0.4 does."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
from evidence_kit import FORMAT_1, make_run, threshold_spec

from proofmark.components.debiai.export import export
from proofmark.components.debiai.tables import results_of
from proofmark.components.errors import InputError
from proofmark.components.reporting.stored import StoredRun
from proofmark.conf.spec_file import load_spec
from proofmark.tasks.debiai import _export


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        project = self.server.project
        self.answer(
            *((200, "Online") if self.path == "/version" else (200, project) if project else (404, ""))
        )

    def do_POST(self):
        body, last = (
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
            self.path.split("/")[-1],
        )
        if last == self.server.refuses:
            return self.answer(403, "Not allowed here")
        self.server.received.setdefault(last, []).append(body)
        if last == "projects":
            self.server.project = {
                "id": body["projectName"],
                "name": body["projectName"],
                "blockLevelInfo": [],
            }
        elif key := {"blocklevels": "blockLevelInfo", "resultsStructure": "resultStructure"}.get(last):
            self.server.project[key] = body
        return self.answer(200, self.server.project)

    def do_DELETE(self):
        self.server.project = None
        self.answer(200, "")

    def answer(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.project, server.received, server.refuses = None, {}, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_contexts_truth_results_and_metrics_arrive(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = threshold_spec(tmp_path, site=["=a", "=a", "<b>", "<b>", "é"])
    spec["data"]["groups"] = ["site"]
    spec |= {"name": "../welds?", "attacks": [{"method": "pgd", "eps": 0.1, "steps": 3}]}
    run = StoredRun.open(make_run(spec, tmp_path / "run").folder)
    assert export([run], server.url, run.result.name) == "welds"
    [[block]], [tree] = server.received["blocklevels"], server.received["blocks"]
    assert [one["name"] for one in block["contexts"]] == ["index", "group_site"]
    assert tree["blockTree"][3] == {"name": "3", "contexts": [3, "<b>"], "groundTruth": [1, "1"]}
    assert [one["metadata"]["accuracy"] for one in server.received["models"]] == [0.8, 0.6, 0.6]
    attacked = server.received["resultsDict"][1]
    rows = [
        dict(zip(attacked["expected_results_order"], row, strict=True))
        for row in attacked["results"].values()
    ]
    assert [row["correct"] for row in rows] == [True, True, False, True, False]
    assert rows[0]["distance"] is None and rows[0]["level"] == 0.1
    assert not (tmp_path / "debiai.log").exists()
    with pytest.raises(InputError, match="exists, and is never overwritten"):
        export([run], server.url, "welds")
    with pytest.raises(InputError, match="one set of samples"):
        export([run, StoredRun.open(FORMAT_1 / "evaluate")], server.url, "mixed")


def test_a_refusal_leaves_no_half_project_and_costs_a_run_only_a_warning(server):
    server.refuses, stored = "resultsDict", StoredRun.open(FORMAT_1 / "evaluate")
    _export.fn(SimpleNamespace(result=stored.result, spec=load_spec({})), server.url, "tiles")
    assert "Not allowed here" in stored.result.warnings[-1] and stored.result.debiai_project is None
    assert server.received["models"] and server.project is None


def test_several_runs_and_repeats_become_models_of_their_own(tmp_path):
    runs = [StoredRun.open(FORMAT_1 / name) for name in ("evaluate", "improve", "verify")]
    assert len({one["name"] for one in results_of(runs)}) == 6 + 6 + 2
    noise = {"method": "gaussian_noise", "levels": [0.1], "repeats": 2}
    run = StoredRun.open(
        make_run(threshold_spec(tmp_path) | {"perturbations": [noise]}, tmp_path / "run").folder
    )
    assert [one["columns"].get("repeat") for one in results_of([run])] == [None, [0] * 5, [1] * 5]


@pytest.mark.parametrize("url", ["127.0.0.1:3000", "http://me:secret@127.0.0.1:3000"])
def test_an_address_is_checked_with_the_spec(url):
    with pytest.raises(InputError, match=r"debiai\.url") as refusal:
        load_spec({"debiai": {"url": url}})
    assert "secret" not in str(refusal.value)
