"""Estimates a local judge's bias towards "yes" or "no" from a benchmark's cases, without labels."""

import re
from collections.abc import Sequence
from statistics import median

from ubench_tasks.checks.context import Context
from ubench_tasks.checks.judge_provider import JudgeProvider
from ubench_tasks.checks.judged import JudgedCheck, get_yes_probability
from ubench_tasks.checks.model_graded import SemanticEquivalenceCheck
from ubench_tasks.checks.retrieval import GroundednessCheck
from ubench_tasks.checks.text import get_expected_texts
from ubench_tasks.parsing.sentences import split_sentences
from ubench_tasks.records import Case, JudgeQuestion, Reply, hash_json
from ubench_tasks.stats.calibrator import compute_logit
from ubench_tasks.targets import Target

_REFERENCE_TEXT_COUNT = 12
_MIN_CONTROL_QUESTIONS = 2
_BIAS_MARGIN = 0.05
"""The threshold's position between the highest negative (0) and the median positive (1)."""
_AUXILIARY_VERB = re.compile(
    r"\b(?:is|are|was|were|will|would|can|could|should|must|may)\b(?: not\b)?"
)


def needs_bias_correction(judge: Target) -> bool:
    """Return whether `judge` is a language model whose token probabilities decide its verdicts."""
    return judge.capabilities.supports_logprobs and not judge.capabilities.is_nli_model


def negate_sentence(sentence: str) -> str:
    """Return the negation of the English `sentence`, by toggling "not" after an auxiliary verb.

    If it has no such verb, prefix it with "It is not true that".
    """
    verb_match = _AUXILIARY_VERB.search(sentence)
    if verb_match is None:
        return f"It is not true that {sentence[0].lower()}{sentence[1:]}"
    verb = verb_match[0]
    negated_verb = verb.removesuffix(" not") if verb.endswith(" not") else f"{verb} not"
    return sentence[: verb_match.start()] + negated_verb + sentence[verb_match.end() :]


def _sample_reference_texts(check: JudgedCheck) -> dict[str, Case]:
    """Return up to 12 texts from the cases of `check`, each with a case that it answers correctly.

    The texts are expected answers for the check `meaning`, and passage sentences for `grounded`.
    For any other check the result is empty.
    """
    cases_by_text: dict[str, Case] = {}
    for case in map(
        check.project_case, sorted(check.cases, key=lambda case: hash_json(case.question))
    ):
        if isinstance(check, SemanticEquivalenceCheck):
            if answer_texts := get_expected_texts(case):
                cases_by_text[answer_texts[0]] = Case("", "", answer_texts[0])
        elif isinstance(check, GroundednessCheck) and case.passages:
            passage = case.passages[0]
            claim = max(split_sentences(passage), key=len, default=passage)
            cases_by_text[claim] = Case("", "", claim, fields={"context": passage})
        if len(cases_by_text) == _REFERENCE_TEXT_COUNT:
            break
    return cases_by_text


def _build_control_questions(check: JudgedCheck) -> list[list[JudgeQuestion]]:
    """Return three groups of questions for `check`, of which only the first deserves "yes".

    They compare each reference text with itself, with its negation, and with the next text. The
    reference texts are up to 12 expected answers or passage sentences from the check's cases.
    """
    cases_by_text = _sample_reference_texts(check)
    reference_texts = list(cases_by_text)
    negated_texts = list(map(negate_sentence, reference_texts))
    unrelated_texts = reference_texts[1:] + reference_texts[:1]
    return [
        [
            question
            for case, reply_text in zip(cases_by_text.values(), reply_texts, strict=True)
            for question in check.build_questions(Context(case, (), Reply(reply_text)))[:1]
        ]
        for reply_texts in (reference_texts, negated_texts, unrelated_texts)
    ]


def _collect_yes_logits(
    judges: JudgeProvider, judge_name: str, questions: Sequence[JudgeQuestion]
) -> list[float]:
    """Return the log-odds of "yes" for each of `questions` that `judge_name` answers."""
    _, judgements = judges.request_judgements(judge_name, questions, 0)
    return [
        compute_logit(get_yes_probability(judgement))
        for judgement in judgements
        if not judgement.error
    ]


def estimate_judge_bias(check: JudgedCheck, judge_name: str, judges: JudgeProvider) -> float | None:
    """Return the log-odds of "yes" at which the judge `judge_name` is undecided on `check`.

    `judges` is asked about texts of the check's cases, paired with themselves, their negations and
    other texts. Return None if there are fewer than two texts, or a group has no parsable
    judgement.
    """
    control_groups = _build_control_questions(check)
    if any(len(questions) < _MIN_CONTROL_QUESTIONS for questions in control_groups):
        return None
    positive_logits, *negative_groups = (
        _collect_yes_logits(judges, judge_name, questions) for questions in control_groups
    )
    if not positive_logits or not all(negative_groups):
        return None
    positive_median = median(positive_logits)
    negative_max = max(map(max, negative_groups))
    negative_median = max(map(median, negative_groups))
    # Identical texts score far above true paraphrases, so the midpoint is only an upper bound.
    midpoint = (negative_median + positive_median) / 2
    return min(negative_max + _BIAS_MARGIN * (positive_median - negative_max), midpoint)
