"""Pins the file signatures in the reply cache, and the markers that replace secrets."""

import json
import sqlite3
from contextlib import closing

from ubench_tasks.cli import main

BENCHMARK = "name: mine\ndata: {test: mine.jsonl}\nchecks: [equals]\n"
APPLICATION = """
import os
def answer(question):
    open("prompt.txt").close()
    os.listdir("documents")
    os.path.exists("extra.md")
    open("app.log", "a").close()
    return "a"
"""
API_KEY = "sk-Zq7Lm2Xw9Rt4Kp"


def write_benchmark(project, case):
    (project / "mine.ubench.yaml").write_text(BENCHMARK)
    (project / "mine.jsonl").write_text(json.dumps(case) + "\n")


def test_reply_cache_stores_pinned_input_signatures(project):
    write_benchmark(project, {"question": "q", "answer": "a"})
    (project / "tracked_app.py").write_text(APPLICATION)
    (project / "prompt.txt").write_text("one")
    (project / "documents").mkdir()
    (project / "documents/a.txt").touch()
    main(["run", "mine", "--model=python:tracked_app:answer", "--app-version=1"])

    with closing(sqlite3.connect(project / ".ubench/replies.sqlite")) as database:
        signatures = dict(database.execute("SELECT path, signature FROM inputs"))
    assert signatures[b"prompt.txt"] == (
        "content:7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed"
    )
    assert signatures[b"documents"] == (
        "listing:05906b1a6ba47ae99214e1345c3140ad1be285d66e11f04ed5d334dd0210ea58"
    )
    assert signatures[b"extra.md"] == "presence:False"
    assert signatures[b"app.log"] == "output"


def test_samples_have_pinned_redaction_markers(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", API_KEY)
    write_benchmark(project, {"id": API_KEY, "question": f"Is {API_KEY} valid?", "answer": "a"})
    main(["run", "mine", "--model=python:builtins:str", "--samples=samples.jsonl"])

    sample_text = (project / "samples.jsonl").read_text()
    assert '"[secret]-767f"' in sample_text
    assert '"Is [secret] valid?"' in sample_text
