"""Gates, `compare`, `watch`, the regression monitor and the grid agree on changed cases."""

import pytest

from ubench_tasks import Reply, Target, run
from ubench_tasks.reports.result_changes import find_changed_cases
from ubench_tasks.runner import regression_monitor

BASELINE = {"baseline": "base.json"}


class FixedTarget(Target):
    name = "fixed"

    def __init__(self, replies):
        self.replies = replies

    def generate(self, requests):
        for index, request in enumerate(requests):
            yield index, self.replies[int(request.question[1:])]


def make_timed_replies(seconds):
    return [Reply("a", seconds=duration) for duration in seconds]


def make_cases(case_count):
    return [
        {"id": f"c{index}", "question": f"q{index}", "answer": "a"} for index in range(case_count)
    ]


def list_grid_ids(flip):
    from ubench_tasks.history.reader import open_history
    from ubench_tasks.web import case_filters

    with open_history() as history:
        columns = [case_filters.RunColumn(history, run_id, "mine") for run_id in ("old", "new")]
        return sorted(
            case_filters.find_changed_ids(history, columns, case_filters.CaseFilters(flip=flip))
        )


@pytest.mark.parametrize(
    ("check", "gates", "old_values", "new_values", "worse_ids", "better_ids"),
    [
        ("equals", [], ["a", "a", "b", "b"], ["b", None, "a", None], ["c0", "c1"], ["c2"]),
        ("length", [{"max": 9}], ["a", "a", "a b"], ["a b", "a b c", "a"], ["c0", "c1"], ["c2"]),
        ("length", [{"min": 1}], ["a", "a b", "a"], ["a b", "a", ""], ["c1", "c2"], ["c0"]),
        ("levenshtein", [], ["a", "ab", "b"], ["ab", "a", None], ["c0"], ["c1"]),
        ("latency", [], [1, 2, 1, 2], [1.5, 1.4, 1.3, 2.2], [], []),
        ("latency", [], [1, 2, 1, 2], [1.5, 1.4, 9, 2.2], ["c2"], []),
    ],
    ids=["boolean", "lower", "higher", "bounded", "timing noise", "timing outlier"],
)
def test_front_ends_agree_on_changed_cases(
    write_benchmark, run_cli, check, gates, old_values, new_values, worse_ids, better_ids
):
    def run_replies(values, **options):
        if check == "latency":
            replies = make_timed_replies(values)
        else:
            replies = [Reply(error="down") if text is None else Reply(text) for text in values]
        return run("mine", FixedTarget(replies), **options)["mine"]

    write_benchmark(make_cases(len(old_values)), checks=[check], gates={check: [BASELINE, *gates]})
    old_result = run_replies(old_values, run_id="old", update_baseline=True)
    new_result = run_replies(new_values, run_id="new")
    [difference] = run_cli("compare", "old", "new", "--json").json["differences"]
    changed_cases = find_changed_cases(old_result, new_result)
    for direction, expected_ids in {"worse": worse_ids, "better": better_ids}.items():
        assert sorted(getattr(new_result.gates[0], f"{direction}_ids")) == expected_ids
        assert sorted(difference[direction]) == expected_ids
        assert (
            sorted(attempt.case.id for attempt in changed_cases.get(direction, ())) == expected_ids
        )
        assert list_grid_ids(direction) == expected_ids


def test_number_without_a_direction_is_changed_not_worse(write_benchmark, run_cli):
    write_benchmark(make_cases(1), checks=["length"])
    old_result = run("mine", lambda _: "a b", run_id="old")["mine"]
    new_result = run("mine", lambda _: "a", run_id="new")["mine"]
    [difference] = run_cli("compare", "old", "new", "--json").json["differences"]
    assert difference["changed"] == ["c0"]
    assert difference["worse"] == []
    assert list(find_changed_cases(old_result, new_result)) == ["changed"]


def test_watch_does_not_compare_the_scores_of_an_edited_check(write_benchmark):
    write_benchmark(make_cases(1), checks=[{"contains": "a"}])
    old_result = run("mine", lambda _: "a", record=False)["mine"]
    write_benchmark(make_cases(1), checks=[{"contains": "b"}])
    new_result = run("mine", lambda _: "a", record=False)["mine"]
    assert list(find_changed_cases(old_result, new_result)) == ["failing a new or edited check"]


def test_regression_monitor_reports_numeric_check(write_benchmark, monkeypatch):
    monkeypatch.setattr(regression_monitor, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(regression_monitor, "_MAX_OVERHEAD_FRACTION", 1)
    write_benchmark(make_cases(2), checks=["length"], gates={"length": {"max": 9}})
    run("mine", FixedTarget([Reply("a"), Reply("a b")]))
    reasons = {}

    def record_notice(benchmark, attempt):
        reasons[attempt.case.id] = attempt.scores["length"].reason

    run("mine", FixedTarget([Reply("a b c"), Reply("a")]), on_regression=record_notice)
    assert reasons == {"c0": "from 1 to 3"}
