"""Builds the request for a judge's verdict, and parses the verdict from its reply."""

from ubench_tasks.formatting import format_count
from ubench_tasks.parsing.json_values import (
    find_json_object,
    get_at_path,
    parse_strict_json,
    strip_code_fence,
)
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.records import Judgement, JudgeQuestion, Message, Reply, Request, as_text
from ubench_tasks.redaction import SECRETS
from ubench_tasks.targets import Target, adapt_messages

MAX_RETRIES = 5
"""How often a question is repeated after an unparsable verdict."""
_MAX_VERDICT_TOKENS = 1024
_GRADE_THRESHOLD = 0.5
_CHOICE_SYNONYMS = {"true": "yes", "false": "no"}


def build_verdict_request(
    question: JudgeQuestion, judge: Target, repeat_index: int, attempt_index: int
) -> Request:
    """Return the request that asks `judge` for its verdict on `question`, with secrets redacted.

    A judge with token probabilities is asked for a bare choice, and any other for JSON with a
    reason. `repeat_index` distinguishes repeats in the cache. An `attempt_index` above 0 counts
    retries, and adds a reminder of the format.
    """
    choices = question.choices
    if judge.capabilities.supports_logprobs:
        instruction = f"Answer {', '.join(choices[:-1])} or {choices[-1]}."
    else:
        verdicts = " or ".join(f'"{choice}"' for choice in choices)
        instruction = (
            f'Answer with just this JSON: {{"reason": one sentence, "verdict": {verdicts}}}'
        )
    if attempt_index:  # At temperature 0, an identical prompt would give an identical reply.
        instruction += f"\nThis is try {attempt_index + 1}. Write nothing but that JSON."
    messages = [
        Message("system", SECRETS.redact_text(question.task)),
        Message("user", f"{SECRETS.redact_text(question.text)} {instruction}"),
    ]
    nli_texts = (
        tuple(map(SECRETS.redact_text, question.nli_pair))
        if judge.capabilities.is_nli_model
        else ()
    )
    return Request(
        adapt_messages(judge, messages),
        _MAX_VERDICT_TOKENS,
        repeat=repeat_index,
        choices=choices,
        nli_pair=nli_texts,
        is_one_way=question.is_one_way and bool(nli_texts),
    )


def is_retryable(reply: Reply) -> bool:
    """Return whether a retry can help, given that `reply` has no parsable verdict.

    It cannot after an error, a refusal, or truncation during reasoning.
    """
    return not (reply.error or reply.is_refusal or reply.truncation == "while reasoning")


def parse_verdict(request: Request, reply: Reply, grade_key: str = "") -> Judgement:
    """Return the judgement in `reply` to `request`, or one with `error` set if it has no verdict.

    The verdict must be the entire reply or its only JSON object, never a word within other text.
    If `grade_key` is set, a number from 0 to 1 under that key decides instead.
    """
    if reply.error:
        return Judgement(error=reply.error)
    if reply.truncation == "while reasoning":
        return Judgement(
            error="the judge was truncated while reasoning; raise --judge-reasoning-tokens"
        )
    if reply.is_refusal:
        return Judgement(error=f"the judge refused: {reply.text:.200}")
    reply_text = strip_code_fence(strip_reasoning(reply.text))
    try:
        verdict_value = parse_strict_json(reply_text)
    except ValueError:
        verdict_object = _find_object_after_prose(reply_text, request)
        verdict_value = verdict_object or reply_text.removesuffix(".")
    choice = _extract_choice(verdict_value, grade_key)
    if choice not in request.choices or reply.finish_reason == "length":
        attempts = format_count(1 + MAX_RETRIES, "try", "tries")
        return Judgement(error=f"no readable verdict in {attempts}; the last: {reply_text[:200]!r}")
    probabilities = reply.choice_probabilities or [
        float(option == choice) for option in request.choices
    ]
    probabilities_by_choice = dict(zip(request.choices, probabilities, strict=True))
    reason = as_text(verdict_value.get("reason")) if isinstance(verdict_value, dict) else ""
    return Judgement(choice, probabilities_by_choice, reason, features=tuple(reply.nli_logprobs))


def _extract_choice(verdict_value: object, grade_key: str) -> str:
    """Return the normalized choice in `verdict_value`, a scalar or an object with "verdict".

    A number from 0 to 1 under `grade_key` takes precedence, and is "yes" above 0.5. "true" and
    "false" become "yes" and "no".
    """
    if grade_key:
        grade = get_at_path(verdict_value, grade_key)
        if type(grade) in (int, float) and 0 <= grade <= 1:
            return "yes" if grade > _GRADE_THRESHOLD else "no"
    normalized_value = normalize_value(verdict_value)
    if isinstance(verdict_value, dict):
        normalized_value = normalized_value.get("verdict")
    choice = as_text(normalized_value)
    return _CHOICE_SYNONYMS.get(choice, choice)


def _find_object_after_prose(reply_text: str, request: Request) -> object:
    """Return the JSON object in `reply_text` if it follows a complete sentence, or else None.

    Also return None if the judged text in `request` mentions a verdict, which may be quoted.
    """
    prose = reply_text.partition("{")[0].removesuffix("```json\n").rstrip(" ")
    follows_sentence = prose[-1:] in ("", "\n", ".", ":", "!")
    may_be_quoted = request.question.lower().count("verdict") > 1  # Once is our own instruction.
    return find_json_object(reply_text).fields if follows_sentence and not may_be_quoted else None
