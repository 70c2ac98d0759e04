"""Checks that are gated by default, and labels in a check's options."""

import pytest

from ubench_tasks import UbenchError, load, run

LABELS = ["billing", "billing", "delivery"]


def answer_with_secret(question):
    label = LABELS[int(question[1])]
    return {"label": label, "note": "voucher: ann@acme.com" if question == "q0" else ""}


@pytest.mark.parametrize("check_entry", [{"forbidden": "voucher"}, {"leaks": "email"}])
def test_prohibition_check_is_gated_unless_a_gate_names_it(write_benchmark, check_entry):
    [check_name] = check_entry
    write_benchmark(LABELS, checks=["label", check_entry, "json"], gates={"label": 0.9})
    result = run("mine", answer_with_secret)["mine"]
    assert result.verdict == "fail"
    assert [gate.gate_name for gate in result.gates] == ["label >= 0.9", f"{check_name} >= 1"]
    write_benchmark(LABELS, checks=["label", check_entry], gates={"label": 0.9, check_name: 0.6})
    assert run("mine", answer_with_secret).passed


@pytest.mark.parametrize(
    "check_entry",
    [
        {"false_alarm": "biling"},
        {"recall": "biling"},
        {"addition": {"text": "a", "label": "biling"}},
    ],
)
def test_unknown_label_is_rejected(write_benchmark, check_entry):
    write_benchmark(LABELS, checks=["label", check_entry], system="Route the ticket.")
    expected_message = r"yaml:6: \w+: unknown label 'biling' .*choose from: billing, delivery"
    with pytest.raises(UbenchError, match=expected_message):
        load("mine")


def test_unknown_label_in_a_case_check_is_rejected(write_benchmark):
    write_benchmark([{"question": "a", "answer": "billing", "checks": [{"false_alarm": "biling"}]}])
    with pytest.raises(UbenchError, match=r"mine\.jsonl:1: false_alarm: unknown label 'biling'"):
        load("mine")


@pytest.mark.parametrize(
    "definition",
    [
        {"system": "Answer billing, delivery or **legal_team**."},
        {"prompt": "{{ question }} Is it billing or legal_team?"},
        {"examples": [{"question": "Sue them", "answer": {"label": "legal_team"}}]},
        {"response_format": {"properties": {"label": {"enum": ["billing", "legal_team"]}}}},
        {"data": {"test": "mine.jsonl", "train": "training.jsonl"}},
    ],
    ids=lambda definition: next(iter(definition)),
)
def test_label_from_prompt_example_or_train_split_is_accepted(write_benchmark, project, definition):
    (project / "training.jsonl").write_text('{"question": "Sue", "answer": "legal_team"}\n')
    write_benchmark(LABELS, checks=[{"false_alarm": "Legal_Team"}], **definition)
    assert load("mine").checks[0].label == "Legal_Team"
