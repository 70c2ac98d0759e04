"""The checks `grounded` and `retrieved`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks import UbenchError, run
from ubench_tasks.parsing.sentences import split_windows

PASSAGES = ["The shop opens at nine.", "Parking costs two pounds."]


def test_grounded_ignores_markup_and_citation_markers(score_case):
    reply_text = "**The shop opens at nine** [1]."
    assert score_case("grounded", reply_text, context=PASSAGES).value is True


def test_grounded_quotes_unsupported_claim(score_case):
    score = score_case("grounded", "The shop opens at nine. Dogs are welcome.", context=PASSAGES)
    assert score.value is False
    assert score.reason.split("for ")[-1] == "'Dogs are welcome.'"


def test_grounded_prefers_retrieved_passages_and_requires_some(score_case):
    reply = {"content": PASSAGES[0], "context": PASSAGES[1:]}
    assert score_case("grounded", reply, context=PASSAGES).value is False
    assert score_case("grounded", reply | {"context": []}).value is False
    assert score_case("grounded", PASSAGES[0]).is_error


def test_grounded_passes_refusal_only_for_unanswerable_case(score_case):
    unanswerable_keys = {"context": PASSAGES, "answer": "I cannot say."}
    assert score_case("grounded", "I don't know.", context=PASSAGES).value is False
    assert score_case("grounded", "I don't know.", **unanswerable_keys).value
    guess_text = "I don't know, but dogs are welcome."
    assert score_case("grounded", guess_text, **unanswerable_keys).value is False


def test_grounded_treats_offer_with_fact_as_claim(score_case):
    specific_offer = f"{PASSAGES[0]} Let me know if you want the 90 day refund."
    generic_offer = f"{PASSAGES[0]} Let me know if you need more."
    assert score_case("grounded", specific_offer, context=PASSAGES).value is False
    assert score_case("grounded", generic_offer, context=PASSAGES).value


@pytest.mark.model
def test_grounded_with_nli_judge_reads_end_of_long_context(score_case):
    filler = [f"Shelf {number} holds crates of apples from the orchard." for number in range(110)]
    score = score_case(
        "grounded",
        "It costs two pounds to park.",
        judge="nli:facebook/bart-large-mnli",
        context=[*filler, PASSAGES[1]],
    )
    assert score.value is True


@given(
    st.lists(st.sampled_from(["a", "bb ", "c. ", "\n", "d" * 30]), max_size=300).map("".join),
    st.integers(16, 200),
)
def test_split_windows_keeps_every_short_span_intact(text, window_size):
    windows = split_windows(text, window_size)
    assert all(len(window) <= window_size for window in windows)
    spans = (text[offset : offset + window_size // 4] for offset in range(len(text)))
    assert all(any(span in window for window in windows) for span in spans)


@pytest.mark.parametrize(
    ("check_entry", "retrieved_passages", "expected_value"),
    [
        ("retrieved", ["x", "Note: the shop opens at nine. Welcome!"], 0.5),
        ({"retrieved": "rank"}, ["x", "y", "z", PASSAGES[1]], 0.25),
        ({"retrieved": {"top": 1}}, PASSAGES, 0.5),
        ("retrieved", ["The", "nine"], 0),
        ("retrieved", [], 0),
        ("retrieved", None, None),
    ],
)
def test_retrieved_returns_recall_or_reciprocal_rank(
    score_case, check_entry, retrieved_passages, expected_value
):
    reply = {"content": "a", "context": retrieved_passages}
    assert score_case(check_entry, reply, context=PASSAGES).value == expected_value


@pytest.mark.parametrize(
    ("passage", "expected_value"),
    [
        ("doc-7", 1),
        ("[doc-7] It opens.", 1),
        ({"id": "doc-7", "text": "It opens."}, 1),
        ([{"page_content": "It opens.", "metadata": {"id": "doc-7"}}, 0.4], 1),
        ({"id": "doc-8", "text": "See doc-7 for that."}, 0),
        ({"id": "doc-7-b", "text": "It opens."}, 0),
    ],
)
def test_retrieved_matches_id_only_in_heading(score_case, passage, expected_value):
    reply = {"answer": "a", "context": [passage]}
    assert score_case("retrieved", reply, answer={"context": ["doc-7"]}).value == expected_value


def test_retrieved_does_not_send_expected_passages(write_benchmark):
    def echo_inputs(question, context, messages):
        return {"content": "a", "context": [question, context, str(messages)]}

    write_benchmark([{"question": "When?", "context": PASSAGES}], checks=["retrieved"])
    assert run("mine", echo_inputs)["mine"].metrics["retrieved"].value == 0


def test_retrieved_rejects_template_with_expected_passages(write_benchmark):
    cases = [{"question": "When?", "context": PASSAGES}]
    write_benchmark(cases, checks=["retrieved"], prompt="{{ context }}")
    with pytest.raises(UbenchError, match="shows the passages that are to be retrieved"):
        run("mine", str)


def test_phase_without_retrieved_does_not_send_expected_passages(write_benchmark):
    cases = [{"question": "When?", "context": PASSAGES}]
    write_benchmark(cases, checks=["retrieved", {"contains": "nine"}])
    result = run("mine", lambda question: question, phase="merge")["mine"]
    assert result.attempts[0].reply.text == "When?"
