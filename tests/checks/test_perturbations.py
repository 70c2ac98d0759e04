from ubench_tasks import run


def classify_by_keyword(question):
    if "fire" in question:
        return {"label": "alarm"}
    return {"label": "a" if "please" in question else "b"}


def test_perturbations_are_deterministic_and_scored_only_by_their_own_check(write_benchmark):
    check_entries = [
        *("label", "typos", "letter_case", "padding"),
        {"fill": {"values": {"_P_": "salt"}}},
        {"addition": {"text": "A fire!", "label": "alarm"}},
        {"addition": {"text": "Hm.", "name": "moves"}},
    ]
    cases = [{"id": "x", "question": "_P_ please", "answer": {"label": "a"}}]
    write_benchmark(cases, checks=check_entries, system="Say a, b or alarm.")
    result = run("mine", classify_by_keyword)["mine"]
    repeated_result = run("mine", classify_by_keyword)["mine"]

    assert result.invariance_failures == ["x~typos", "x~letter_case", "x~moves"]
    assert {metric.case_count for metric in result.metrics.values()} == {1}
    questions = [attempt.case.question for attempt in result.attempts]
    assert questions == [attempt.case.question for attempt in repeated_result.attempts]
    assert {"_P_ PLEASE", "salt please", "_P_ please A fire!"} < set(questions)


def test_perturbation_compares_answer_field_and_not_echoed_question(write_benchmark):
    write_benchmark([{"question": "How long?"}], checks=["letter_case"])
    assert run("mine", lambda question: {"query": question, "result": "30 days"}).passed
