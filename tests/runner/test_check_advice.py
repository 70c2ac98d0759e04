"""The notes on checks that misread replies, and the option or check that they name."""

import re
from random import Random

import pytest
import yaml

from ubench_tasks import Reply, load, run
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.runner.aggregation import build_result
from ubench_tasks.runner.check_advice import alternatives, iter_advice_notes

LABELS = ["billing", "delivery", "returns"] * 2
CITIES = ["Paris", "Lisbon", "Oslo", "Nairobi"]
NUMBERS = [42, 17, 250, 8]
FUZZ_ITERATIONS = 25


@pytest.fixture
def list_notes(write_benchmark):
    """Return a function that scores replies to `answers` with `checks`, and returns the notes."""

    def score_and_list_notes(checks, answers, replies):
        """`replies` is a list of texts or replies, or a template in which `{}` is the answer."""
        if isinstance(replies, str):
            replies = [replies.replace("{}", str(answer)) for answer in answers]
        rows = [
            {"id": f"c{index}", "question": f"Question {index}?", "answer": answer}
            for index, answer in enumerate(answers)
        ]
        benchmark = load(write_benchmark(rows, checks=list(map(yaml.safe_load, checks))))
        replies = [Reply(reply) if isinstance(reply, str) else reply for reply in replies]
        attempts = score_replies(benchmark, benchmark.cases, replies)
        return build_result(benchmark, attempts, "recorded").notes

    return score_and_list_notes


def test_note_has_counts_example_and_advice(list_notes):
    replies = ["It is Paris.", "Lisbon, of course.", "Bergen", "Nairobi"]
    assert list_notes(["equals"], CITIES, replies) == [
        "equals: 2 of 3 failing replies have the expected answer, as in case c0: 'It is Paris.'; "
        "the check `contains` would pass them"
    ]


@pytest.mark.parametrize(
    ("check", "answers", "replies", "expected_advice"),
    [
        ("equals", LABELS, "After reading it, the answer is {}.", "the check `label`"),
        ("equals", CITIES, "The capital is {}, on a river.", "the check `contains`"),
        ("equals", NUMBERS, "3 boxes make {} in all.", "the check `number`"),
        ("equals", [0.25, 0.4], ["25%", "40%"], "the check `number: {percent: true}`"),
        ("equals", CITIES, '{"result": {"city": "{}"}}', "the option `path: result.city`"),
        (
            "equals",
            [["Paris", "Lutetia"], ["Oslo", "Christiania"]],
            ["It is Paris.", "It is Oslo."],
            "the check `contains: {any: true}`",
        ),
        (
            "equals: {case_sensitive: true}",
            CITIES,
            [city.upper() for city in CITIES],
            "removing the option `case_sensitive`",
        ),
        (
            "contains",
            [["Paris", "Lutetia"], ["Oslo", "Christiania"]],
            ["It is Paris.", "It is Oslo."],
            "the option `any: true`",
        ),
        ("label: {strict: true}", LABELS, "Hmm. The answer is {}.", "removing the option `strict`"),
        ("label: {path: team}", LABELS, '{"queue": "{}"}', "the option `path: queue`"),
        ("label: {path: team}", LABELS, "{}", "removing the option `path`"),
        ("label: {pattern: 'Team: (.+)'}", LABELS, "{}", "removing the option `pattern`"),
        ("number: {strict: true}", NUMBERS, "That makes {}.", "removing the option `strict`"),
        ("number", [0.25, 0.125], ["It is 25%.", "12.5%"], "the option `percent: true`"),
        ("number", [420, 37], "Sales were ${} million.", "the option `scale: million`"),
        ("number", [3.14159, 2.71828], ["About 3.14", "2.72"], "the option `relative: 0.001`"),
        (
            "number",
            [0.3333, 0.1667],
            ["33.3%", "16.7%"],
            "the options `percent: true, relative: 0.01`",
        ),
        ("number", NUMBERS, '{"total": {}, "rows": 3}', "the option `path: total`"),
    ],
)
def test_note_names_the_alternative(list_notes, check, answers, replies, expected_advice):
    [note] = list_notes([check], answers, replies)
    assert f"; {expected_advice} would pass them" in note


@pytest.mark.parametrize(
    ("kind", "answers", "template"),
    [
        ("label", LABELS, "I weighed billing, delivery and returns.\nROUTE>> {}\nTicket closed"),
        ("label", ["card lost", "top up"] * 2, "I weighed card lost, top up.\nROUTE>> {}\nBye"),
        ("number", NUMBERS, "SUM>> {} from 3 invoices"),
    ],
)
def test_inferred_pattern_passes_every_reply(list_notes, kind, answers, template):
    [note] = list_notes([kind], answers, template)
    pattern_option = re.search(r"the option `(pattern: .+)` would pass them", note)[1]
    assert list_notes([f"{kind}: {{{pattern_option}}}"], answers, template) == []


@pytest.mark.parametrize(
    ("kind", "answers", "noun"), [("label", LABELS, "label"), ("number", NUMBERS, "number")]
)
def test_note_counts_replies_without_an_answer(list_notes, kind, answers, noun):
    [note] = list_notes([kind], answers, "Thank you for your message, and have a nice day.")
    assert f"{len(answers)} failing replies have no {noun} that the check can extract" in note


@pytest.mark.parametrize("check", ["equals", "label", "label: {strict: true}"])
@pytest.mark.parametrize(
    "replies",
    [
        ["delivery", "returns", "billing"] * 2,
        [f"The answer is {label}." for label in ["delivery", "returns", "billing"] * 2],
        "Hmm. The answer is billing.",
        "It is not {}.",
        "It could be {} or something else.",
        "Either {} or billing or delivery.",
        "The teams are billing, delivery and returns.",
        "1. billing\n2. delivery\n3. returns",
        "I don't know.",
        [Reply(f"The answer is {label}", finish_reason="length") for label in LABELS],
        [""] * len(LABELS),
        [Reply(error="offline")] * len(LABELS),
    ],
)
def test_no_note_for_wrong_or_hedged_labels(list_notes, check, replies):
    assert list_notes([check], LABELS, replies) == []


@pytest.mark.parametrize("check", ["equals", "number"])
@pytest.mark.parametrize(
    ("answers", "replies"),
    [
        (NUMBERS, [f"It is {number + 1}." for number in NUMBERS]),
        ([1007, 86419], ["1004", "86421"]),
        (NUMBERS, "It is not {}."),
        (NUMBERS, "It is {} or 900."),
        (NUMBERS, "Between {} and 900."),
    ],
)
def test_no_note_for_wrong_or_hedged_numbers(list_notes, check, answers, replies):
    assert list_notes([check], answers, replies) == []


@pytest.mark.parametrize(
    ("answers", "replies"),
    [
        (CITIES, "Maybe {}."),
        (CITIES, "Paris, Lisbon, Oslo, Nairobi"),
        (CITIES, "Some say {}. But it isn't {}."),
        (["A"] * 3 + ["B"], ["Here is a hint for you."] * 4),
    ],
)
def test_contains_is_not_advised_for_a_mere_mention(list_notes, answers, replies):
    assert list_notes(["equals"], answers, replies) == []


def test_note_explains_that_json_is_expected(list_notes):
    [note] = list_notes(["label"], [{"label": label} for label in LABELS], LABELS)
    assert "the expected answers are JSON objects" in note


def test_path_is_not_advised_if_it_selects_another_expected_answer(list_notes):
    answers = [{"label": label, "team": "sales"} for label in LABELS]
    replies = [f'{{"label": "{label}", "team": "legal"}}' for label in LABELS]
    assert list_notes(["label: {path: team}"], answers, replies) == []


def test_no_note_if_the_alternative_loses_more_than_it_gains(list_notes):
    replies = [*LABELS[:4], *(f'{{"team": "{label}", "hint": 1}}' for label in LABELS[4:])]
    assert not any("path" in note for note in list_notes(["equals"], LABELS, replies))


@pytest.mark.parametrize("check", ["equals", "label: {strict: true}"])
def test_note_for_a_model_that_is_often_wrong(list_notes, check):
    predicted_labels = [*LABELS[:2], "billing", "returns", "billing", "delivery"]
    replies = [f"Hmm. The answer is {label}." for label in predicted_labels]
    [note] = list_notes([check], LABELS, replies)
    assert "2 of 6 failing replies have the expected answer" in note


def test_no_note_if_most_failures_are_bare_wrong_labels(list_notes):
    replies = [f"Hmm. The answer is {label}." for label in LABELS[:2]]
    replies += ["billing", "returns", "billing", "delivery"]
    assert list_notes(["equals"], LABELS, replies) == []


def test_label_checks_share_one_note(list_notes):
    checks = ["label", "recall: billing", "macro_f1"]
    assert len(list_notes(checks, LABELS, "Thank you for your message, and goodbye.")) == 1


def test_note_names_the_per_case_check(write_benchmark):
    rows = [
        {"question": city[::-1], "checks": [{"equals": city}, {"forbidden": "x"}]}
        for city in CITIES
    ]
    benchmark = load(write_benchmark(rows, checks=[]))
    replies = [Reply(f"It is in the middle of the land. {city} is it.") for city in CITIES]
    [note] = iter_advice_notes(benchmark, score_replies(benchmark, benchmark.cases, replies))
    assert note.startswith("case_checks (equals): 4 of 4 failing replies have the expected answer")


def test_failures_are_sampled(list_notes, monkeypatch):
    scored_contexts = []
    apply_check = alternatives.apply_check

    def record_contexts(check, contexts):
        """Append `contexts` to `scored_contexts`, and apply `check` to them."""
        scored_contexts.extend(contexts)
        return apply_check(check, contexts)

    monkeypatch.setattr(alternatives, "apply_check", record_contexts)
    [note] = list_notes(["equals"], LABELS * 200, "Hmm. The answer is {}.")
    assert "50 of 50 failing replies (a sample of 1,200)" in note
    assert len(scored_contexts) <= 100


def test_example_is_redacted_and_short(list_notes, monkeypatch):
    secret = "sk-advice-0123456789abcdef"
    monkeypatch.setenv("ADVICE_API_KEY", secret)
    [note] = list_notes(["equals"], CITIES, f"{'So ' * 12}{secret}\x1b{' and so' * 50} it is {{}}.")
    assert "sk-advice" not in note
    assert "\x1b" not in note
    assert len(note) < 300


def test_note_does_not_change_the_verdict(write_benchmark):
    rows = [{"question": city[::-1], "answer": city} for city in CITIES]
    benchmark_path = write_benchmark(rows, checks=["equals"], gates={"equals": 0.5})
    [result] = run(benchmark_path, lambda question: f"It is {question[::-1]}.").results
    assert result.verdict == "fail"
    assert any("`contains` would pass them" in note for note in result.notes)


def test_notes_survive_arbitrary_answers_and_replies(list_notes):
    rng = Random(29)
    checks = [
        "equals",
        "contains",
        "label",
        "exact",
        "macro_f1",
        "number: 5",
        "equals: {path: a, name: part}",
    ]
    answers = ["a", "A.", "c++", "退款", "0", 0, 1e-9, -5, 10**40, True, ["x", "y"], "**b**", "(x"]
    fragments = ["{}", "{}", " ", "\n", '{"": "{}", "a.b": {"[0]": "{}"}}', "=> ", "%", "\\", "0,0"]
    for _ in range(FUZZ_ITERATIONS):
        template = "".join(rng.choices(fragments, k=rng.randint(1, 5)))
        notes = list_notes(checks, rng.choices(answers, k=rng.randint(2, 4)), template)
        assert len(notes) <= len(checks)
