"""`ubench health` classifies cases by their outcomes over runs."""

from labelling_targets import make_target

from ubench_tasks import run


def test_health_classifies_cases_and_difficulty(run_cli, write_benchmark):
    write_benchmark(
        [{"id": index, "question": f"q{index}", "answer": {"label": "a"}} for index in range(4)]
    )
    for correct_indices in ([0, 2], [0, 3], [0, 2, 3]):
        run("mine", make_target("app", correct_indices))
    health_json = run_cli("health", "--json").json["mine"]
    assert health_json["never_fail"] == ["0"]
    assert health_json["always_fail"] == ["1"]
    assert health_json["flip"] == ["2"]
    assert health_json["difficulty"] == "nearly too easy"
    run("mine", make_target("better", range(4)))
    assert "too easy to show progress" in run_cli("health").stdout


def test_health_ignores_a_latest_run_in_which_every_score_was_skipped(
    run_cli, write_benchmark, project
):
    (project / "rules.py").write_text(
        "import ubench_tasks\n"
        "@ubench_tasks.check\n"
        "def is_short(output) -> bool:\n"
        "    if 'b' in output: raise ubench_tasks.Skip('not applicable')\n"
        "    return True\n"
    )
    write_benchmark(checks=[{"python": "rules:is_short"}])
    for reply_text in ("a", "b"):
        run("mine", lambda _, reply_text=reply_text: reply_text)
    assert run_cli("health", "--json").json["mine"]["best"] == 1
