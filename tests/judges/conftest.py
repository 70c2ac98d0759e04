import pytest

from ubench_tasks import run

JUDGES_SOURCE = """
def say_yes(prompt): return "yes"
def say_no(prompt): return "no"
def say_nothing(prompt): return "Hmm."
def match_strictly(prompt):
    return "yes" if prompt.count("golden") == 2 else "no"
"""


@pytest.fixture(autouse=True)
def write_judges(project):
    """Write the judge functions that tests name as `python:judges:FUNCTION`."""
    (project / "judges.py").write_text(JUDGES_SOURCE)


@pytest.fixture
def skip_sanity_checks(monkeypatch):
    """Disable the sanity checks, which would consume the replies of a scripted judge."""
    monkeypatch.setattr(
        "ubench_tasks.judges.client.JudgeClient._run_sanity_checks", lambda *_: None
    )


@pytest.fixture
def judge_reply(write_benchmark):
    """Return a function that gives the `Score` of one check for a case that expects "golden"."""

    def judge_reply(check_entry, judge=None, reply_text="a reply"):
        write_benchmark([{"question": "q", "answer": "golden"}], checks=[check_entry])
        result = run("mine", lambda _: reply_text, judge=judge)["mine"]
        [score] = result.attempts[0].scores.values()
        return score

    return judge_reply
