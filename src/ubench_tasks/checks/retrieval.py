"""Checks for retrieval-augmented generation: groundedness and retrieval quality."""

import re
from ast import literal_eval
from collections.abc import Sequence
from itertools import batched
from statistics import fmean
from typing import Literal

from pydantic import Field

from ubench_tasks.checks.base import PASSED, Context
from ubench_tasks.checks.hooks import ExpectedRefusalMixin
from ubench_tasks.checks.judge_inputs import INJECTION_WARNING, format_field
from ubench_tasks.checks.judged import YES_NO, JudgedCheck, Vote, get_yes_probability
from ubench_tasks.checks.numeric import NumericCheck
from ubench_tasks.checks.refusal import describe_invalid_unanswerable, is_unanswerable, split_reply
from ubench_tasks.files.validation import NonBlankTextList
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.normalization import normalize_text
from ubench_tasks.parsing.sentences import split_windows
from ubench_tasks.parsing.words import contains_phrase, count_words
from ubench_tasks.records import Case, Judgement, JudgeQuestion, Score
from ubench_tasks.records.chat import extract_passages

_ESCAPE_SEQUENCE = r"\\(?:[\\'nrt]|x[\da-f]{2}|u[\da-f]{4}|U000[\da-f]{5})"
_STRING_LITERAL = (
    rf"'(?:[^'\\\n\r\0]|{_ESCAPE_SEQUENCE})*+'|\"(?:[^\"\\\n\r\0]|{_ESCAPE_SEQUENCE})*+\""
)
_UNSUPPORTED_CLAIMS = re.compile(
    rf"(?:no support for|no passage to support) ((?:(?:{_STRING_LITERAL})(?: or )?)+)"
)
_MIN_CLAIM_WORDS = 3
_PASSAGE_ID = re.compile(r"[!-~]+")
_MAX_HEADING_LINES = 4
_SHORT_PASSAGE_LENGTH = 40
"""An expected passage of at most this many characters must be retrieved in full."""


class GroundednessCheck(JudgedCheck, ExpectedRefusalMixin):
    """Passes if the passages support every claim of the reply. The weakest claim sets the grade."""

    serialized_name = "Grounded"
    window: int = Field(default=12_000, ge=200)
    phrases: NonBlankTextList | None = None

    object_reading = "answer"

    def fault(self, case: Case) -> str | None:
        """Return an error message if the key `unanswerable` of `case` is not a boolean."""
        return describe_invalid_unanswerable(case)

    def expects_refusal(self, case: Case) -> bool:
        """Return whether the model must decline `case`, as its key `unanswerable` states.

        Without that key, it must if the case lists the check `refuses`, or if its answer is a
        refusal, by the classifier or the option `phrases`.
        """
        return is_unanswerable(case, self.phrases or ())

    def _extract_claims(self, context: Context) -> list[str]:
        """Return the sentences of the reply in `context` that are not refusals.

        Markup and citation markers such as "[1]" are removed. A sentence of under three words, such
        as "Yes.", is joined to its neighbour. A provider's refusal has no claims.
        """
        expects_refusal = self.expects_refusal(context.case)
        _, claim_sentences = split_reply(context, self.phrases or (), expects_refusal)
        claims: list[str] = []
        for sentence in claim_sentences:
            if claims and min(count_words(claims[-1]), count_words(sentence)) < _MIN_CLAIM_WORDS:
                claims[-1] += f" {sentence}"
            else:
                claims.append(sentence)
        return claims

    def _split_passages(self, context: Context) -> list[str]:
        """Return the retrieved passages of `context`, joined and split into overlapping chunks.

        A chunk has at most as many characters as the option `window`. There are none without
        passages.
        """
        passages = context.passages
        return split_windows("\n\n".join(passages), self.window) if passages else []

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return a yes/no judge question per claim and chunk: does the chunk support the claim?

        Claims are the sentences of the reply in `context`, and chunks are parts of its retrieved
        passages. The order is by claim, then by chunk. The list is empty without claims or
        passages.
        """
        task = (
            "You check whether a source supports a claim, with no knowledge of your own. "
            f"{INJECTION_WARNING}"
        )
        return [
            JudgeQuestion(
                task,
                f"{format_field('Source', chunk)}\n{format_field('Claim', claim)}\n"
                "Does the source support everything in the claim?",
                YES_NO,
                nli_pair=(chunk, claim),
                is_one_way=True,
            )
            for claim in self._extract_claims(context)
            for chunk in self._split_passages(context)
        ]

    def score_without_questions(self, context: Context) -> Score:
        """Score, without a judge, a reply in `context` that has no claims or no source passages.

        Without claims, it passes only if a refusal is expected. Claims without passages fail, or
        are an error if neither the case nor the target supplied a `context` field.
        """
        if claims := self._extract_claims(context):
            if context.reply.context is None and "context" not in context.case.inputs:
                return Score(None, "the case has no context, and the target returned none")
            return Score(False, f"there is no passage to support {claims[0]!r}")
        if self.expects_refusal(context.case) or context.expects_refusal:
            return Score(1.0) if self.measure else PASSED
        return Score(False, "it claims nothing, though the case is not marked as unanswerable")

    def _select_best_support(
        self, judgements: Sequence[Judgement], context: Context
    ) -> list[Judgement]:
        """Return, for each claim of the reply, its judgement with the highest probability of "yes".

        `judgements` must have one item per claim and passage chunk of `context`, ordered by claim.
        """
        judgements_by_claim = batched(judgements, len(self._split_passages(context)), strict=True)
        return [
            max(claim_judgements, key=get_yes_probability)
            for claim_judgements in judgements_by_claim
        ]

    def compute_vote(self, judgements: Sequence[Judgement], context: Context) -> Vote:
        """Pass if, for every claim of the reply in `context`, its best passage chunk got a "yes".

        `judgements` has one item per claim and chunk. The grade is the probability of "yes" for the
        least supported claim.
        """
        best_judgements = self._select_best_support(judgements, context)
        passed = all(judgement.choice == "yes" for judgement in best_judgements)
        return Vote(passed, min(map(get_yes_probability, best_judgements)))

    def select_deciding_judgement(
        self, judgements: Sequence[Judgement], context: Context
    ) -> Judgement:
        """Return the one of `judgements` that decides the score of the reply in `context`.

        Each claim counts with its highest probability of "yes" over the passage chunks; the
        judgement with the lowest of those is returned.
        """
        return min(self._select_best_support(judgements, context), key=get_yes_probability)

    def explain_failure(
        self, voter_name: str, judgements: Sequence[Judgement], context: Context
    ) -> str:
        """Return a reason that quotes each claim for which `voter_name` found no support."""
        best_judgements = self._select_best_support(judgements, context)
        claim_literals = (
            repr(claim)
            for claim, judgement in zip(self._extract_claims(context), best_judgements, strict=True)
            if judgement.choice != "yes"
        )
        return f"{voter_name} finds no support for {' or '.join(claim_literals)}"


def parse_unsupported_claims(failure_reason: str) -> list[str]:
    """Return the claims that `failure_reason`, from `GroundednessCheck`, lists as unsupported."""
    return [
        literal_eval(claim_literal)
        for match in _UNSUPPORTED_CLAIMS.finditer(failure_reason)
        for claim_literal in re.findall(_STRING_LITERAL, match[1])
    ]


class RetrievalCheck(NumericCheck):
    """The recall of the expected passages, or the reciprocal rank of the first one retrieved."""

    serialized_name = "Retrieved"
    kind: Literal["recall", "rank"] = "recall"
    top: int | None = Field(default=None, ge=1)

    shorthand = "kind"

    def accepts_refusal(self, case: Case) -> bool:
        """Return True: the check scores the retrieval, whatever the answer is."""
        return True

    def expects_context(self, case: Case) -> bool:
        """Return whether the passages in `case` are the expected retrieval result, not model input.

        That is so unless its expected answer has a "context" key, which then lists the passages to
        retrieve.
        """
        return get_at_path(case.answer, "context", None) is None

    def _get_expected_passages(self, case: Case) -> tuple[str, ...]:
        """Return the passages that a retriever must find for `case`.

        They are those under "context" in its expected answer, or else the case's `context` field.
        """
        if self.expects_context(case):
            return case.passages
        return extract_passages(get_at_path(case.answer, "context"))

    def applies_to(self, case: Case) -> bool:
        """Return whether `case` has any passage that must be retrieved."""
        return bool(self._get_expected_passages(case))

    def fault(self, case: Case) -> str | None:
        """Return an error message if `case` does not state which passages to retrieve; else None.

        An empty `context` field is valid, and so is a case that expects a refusal.
        """
        is_valid = self.applies_to(case) or is_unanswerable(case) or "context" in case.inputs
        return None if is_valid else "the case has no context"

    def measure_reply(self, context: Context) -> float | Score:
        """Score the passages retrieved in `context` against the case's expected passages.

        The option `kind` selects recall, or the reciprocal rank of the first hit. Only the first
        `top` retrieved passages count, if that is set. With `min` or `max`, the score is pass/fail.
        It is an error if the target reported no retrieval.
        """
        if context.reply.context is None:
            return Score(None, "the target returned no `context` with what it retrieved")
        retrieved_passages = context.reply.context[: self.top]
        ranks = [
            _find_rank(normalize_text(expected_passage), retrieved_passages)
            for expected_passage in self._get_expected_passages(context.case)
        ]
        if self.kind == "recall":
            metric_value = fmean(map(bool, ranks))
        else:
            metric_value = 1 / min(filter(None, ranks)) if any(ranks) else 0.0
        rank_list = ", ".join(str(rank or "missing") for rank in ranks)
        reason = f"ranks of the expected passages: {rank_list}"
        if self.numeric:
            return Score(metric_value, reason)
        violation = self.describe_bound_violation(metric_value, self.name)
        return Score(False, f"{violation}; {reason}") if violation else PASSED


def _find_rank(expected_passage: str, retrieved_passages: Sequence[str]) -> int | None:
    """Return the 1-based rank of the first of `retrieved_passages` that matches, or None.

    `expected_passage` must be normalized. It is a passage id, or a text that may match in part.
    """
    for rank, retrieved_passage in enumerate(retrieved_passages, start=1):
        if _matches_passage(expected_passage, retrieved_passage):
            return rank
    return None


def _matches_passage(expected_passage: str, retrieved_passage: str) -> bool:
    """Return whether `retrieved_passage` matches the normalized `expected_passage`.

    One ASCII word is an id, which must head one of the first four lines, because the body may cite
    other ids. Any other text must be contained in `retrieved_passage`; or, if it has over 40
    characters, `retrieved_passage` may be an excerpt of more than half of it.
    """
    if _PASSAGE_ID.fullmatch(expected_passage):
        heading_pattern = re.compile(rf"\W*{re.escape(expected_passage)}(?:\W*\Z|[]:)]+ )")
        heading_lines = retrieved_passage.splitlines()[:_MAX_HEADING_LINES]
        return any(heading_pattern.match(normalize_text(line)) for line in heading_lines)
    retrieved_text = normalize_text(retrieved_passage)
    if contains_phrase(retrieved_text, expected_passage):
        return True
    return (
        2 * len(retrieved_text) > len(expected_passage) > _SHORT_PASSAGE_LENGTH
        and retrieved_text in expected_passage
    )
