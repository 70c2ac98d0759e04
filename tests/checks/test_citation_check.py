import pytest

from ubench_tasks import run

FROM_PROMPT = {"cites": {"from_prompt": True}}
LABELLED_PASSAGES = [
    "[1] policy.pdf, by Smith in 2020 (turn0file1)\nReturns take 30 days.",
    "[2] https://acme.test/faq/, by Lee in 2019\nShipping is free.",
]


@pytest.fixture
def score_citation(write_benchmark):
    """Return a function that gives the score of a check for a reply to a case with passages."""

    def score_citation(check_entry, reply, passages=LABELLED_PASSAGES):
        write_benchmark([{"question": "q", "context": passages}], checks=[check_entry])
        [score] = run("mine", lambda _: reply, record=False)["mine"].attempts[0].scores.values()
        return score.value

    return score_citation


@pytest.mark.parametrize(
    ("real_citation", "invented_citation"),
    [
        ("[1]", "[7]"),
        ("[2] in all", "[7] in all"),
        (" [1-2]", " [1-3]"),
        (" [doc2]", " [doc3]"),
        (" [cite: 1, 2]", " [cite: 1, 9]"),
        ("[^2]", "[^3]"),
        ("²", "³"),
        ("【1†source】", "【7†source】"),
        ("【4:0†source】", "【4:2†source】"),
        ("【4:0†policy.pdf】", "【4:0†terms.pdf】"),
        (" fileciteturn0file1", " fileciteturn0file12"),
        (" <co: 0>in all</co: 0>", " <co: 2>in all</co: 2>"),
        (" (Source: Policy.pdf, p. 3)", " (Source: terms.pdf, p. 3)"),
        (".\nSources:\n- policy.pdf", ".\nSources:\n- policy.pdf\n- terms.pdf"),
        (", according to Document 2", ", according to Document 3"),
        (", as in [1, 2]", ", as in [7, 8]"),
        ('<cite index="1-4">', '<cite index="2-4">'),
        (".\n## References\n1. policy.pdf", ".\n## References\n1. terms.pdf"),
        (".\nSources:\n- policy.pdf", ".\nSources:\n- Acme docs"),
        (" (Smith, 2020)", " (Smith, 2019)"),
        (" ([FAQ](https://acme.test/faq?utm_source=openai))", " ([FAQ](https://acme.test/f))"),
    ],
)
def test_from_prompt_fails_only_invented_citation(score_citation, real_citation, invented_citation):
    assert score_citation(FROM_PROMPT, f"It takes 30 days{real_citation}.") is True
    assert score_citation(FROM_PROMPT, f"It is so [1]. It takes weeks{invented_citation}.") is False


def test_passages_without_labels_are_numbered_by_position(score_citation):
    assert score_citation(FROM_PROMPT, "No [doc2].", ["Returns", "Shipping"]) is True
    assert score_citation(FROM_PROMPT, "No [doc3].", ["Returns", "Shipping"]) is False
    assert score_citation(FROM_PROMPT, "No [doc2].", ["[5] Returns", "[6] Shipping"]) is False


def test_ambiguous_marker_counts_only_if_it_identifies_a_source(score_citation):
    reply = "It takes 30 days[1] in all."
    assert score_citation("cites", reply) is True
    assert score_citation("cites", reply, []) is False


def test_listed_source_number_is_found_in_any_style(score_citation):
    assert score_citation({"cites": "[2]"}, "No [1-3].") is True
    assert score_citation({"cites": "[2]"}, "Set a[2] to 0.") is False


@pytest.mark.parametrize(
    "reply",
    [
        *("The Games (Paris, 2024) ended.", "Attach it (invoice.pdf).", "Sorted: [7, 8, 9]"),
        *("Source: I don't know", "Source: training data", "Your booking (Ref: AB1234) is paid."),
        *("Source: English\nTarget: French", "Press [7] for sales."),
    ],
)
def test_text_that_identifies_no_source_is_no_citation(score_citation, reply):
    assert score_citation("cites", reply) is False


def test_title_with_language_name_is_citation(score_citation):
    assert score_citation("cites", "Source: English Heritage", []) is True


def test_marker_after_input_verb_counts_only_if_it_identifies_a_source(score_citation):
    assert score_citation("cites", "It was in the press [1].") is True
    assert score_citation("cites", "Press [1]", []) is False


def test_author_and_year_count_if_a_passage_has_both(score_citation):
    assert score_citation("cites", "It takes 30 days (Smith, 2020).") is True


def test_from_prompt_ignores_id_inside_passage(score_citation):
    assert score_citation(FROM_PROMPT, "It is late [77].", ["Order id: 77 is late."]) is False
