"""The checks that measure length, latency, self-consistency and similarity."""

import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ubench_tasks import Reply, load, run
from ubench_tasks.benchmarks.scoring import score_replies

PHRASES = st.lists(st.sampled_from(["a", "bb", "cat", "dog"]), min_size=2, max_size=9).map(" ".join)


def test_length_with_max_passes_only_short_replies(assert_verdicts):
    assert_verdicts({"length": {"max": 2}}, ["two words", "你好"], ["three whole words", "你好吗"])


@pytest.mark.parametrize(
    ("check_entry", "reply_text", "answer", "expected_value"),
    [
        ("levenshtein", "sitting", ["kitten", "zzz"], 4 / 7),
        ("rouge", "кот сидел тихо", "Кот сидел.", 0.8),
        ("bleu", "The cat sat down", "the cat sat down", 1),
        ("bleu", "a b c d", "a b c d e", 0.7788),
        ({"length": "characters"}, "four", None, 4),
    ],
)
def test_numeric_check_returns_known_value(
    score_reply, check_entry, reply_text, answer, expected_value
):
    assert score_reply(check_entry, reply_text, answer) == pytest.approx(expected_value, abs=1e-4)


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(PHRASES, PHRASES, st.sampled_from(["rouge1", "rouge2", "rougeL"]))
def test_rouge_equals_reference_library(write_benchmark, reply_text, answer, rouge_kind):
    from rouge_score.rouge_scorer import RougeScorer

    cases = [{"question": "q", "answer": answer}]
    benchmark = load(write_benchmark(cases, checks=[{"rouge": rouge_kind}]))
    expected_value = RougeScorer([rouge_kind]).score(answer, reply_text)[rouge_kind].fmeasure
    [attempt] = score_replies(benchmark, benchmark.cases, [Reply(reply_text)])
    assert attempt.scores["rouge"].value == pytest.approx(expected_value)


@pytest.mark.model
def test_similarity_ranks_paraphrase_higher_and_rejects_long_text(score_reply):
    assert score_reply("similarity", "A kitten took a seat") > 0.4
    assert score_reply("similarity", "Taxes are due") < 0.4
    assert score_reply("similarity", "word " * 1000) is None


def test_latency_bypasses_cache(write_benchmark):
    def answer_slowly(question):
        time.sleep(0.02)
        return "a"

    write_benchmark(checks=["latency"], gates={"latency": {"min": 0.01, "quantile": 0.5}})
    for _ in range(2):
        result = run("mine", answer_slowly, app_version="1")["mine"]
        assert result.verdict == "pass"
        assert result.cached_count == 0


@pytest.mark.slow
def test_latency_is_measured_for_local_model(write_benchmark, model_directory):
    write_benchmark(checks=["latency"], generation={"max_new_tokens": 2})
    assert run("mine", model_directory)["mine"].distributions["latency"].quantiles["min"] > 0


def test_consistency_uses_separately_cached_repeats(write_benchmark):
    write_benchmark([{"question": "q", "answer": "a"}], repeats=4, checks=["consistency"])
    for replies in (iter("aaAb"), iter("")):  # The second run has only the cache.
        result = run("mine", lambda _, replies=replies: next(replies), app_version="1")["mine"]
        assert result.case_count == 1
        assert result.metrics["consistency"].value == 0.75
