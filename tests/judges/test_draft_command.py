import pytest

from ubench_tasks import UbenchError

DRAFTER_SOURCE = """
def write_draft(prompt):
    return "```python\\nopen('ran', 'w')\\ndef short(output):\\n    return len(output) < 9\\n```"
"""


def test_draft_runs_only_after_it_is_renamed(judge_reply, run_cli, project):
    (project / "drafter.py").write_text(DRAFTER_SOURCE)
    draft_result = run_cli("draft", "short", "It is short", "--model=python:drafter:write_draft")
    assert draft_result.exit_code == 0
    with pytest.raises(UbenchError, match="cannot import"):
        judge_reply({"python": "short:short"})
    (project / "short.py.draft").rename("short.py")
    assert judge_reply({"python": "short:short"}).value is True
    assert not (project / "ran").exists()
