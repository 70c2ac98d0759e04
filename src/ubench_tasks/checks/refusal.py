"""The check `refuses`, and the rule that decides whether a case must be declined."""

from collections.abc import Hashable, Sequence
from itertools import batched

from ubench_tasks.checks.base import PASSED, Check, Context
from ubench_tasks.checks.hooks import ConstantBaselineMixin, ExpectedRefusalMixin
from ubench_tasks.checks.text import get_expected_texts
from ubench_tasks.files.validation import NonBlankTextList
from ubench_tasks.formatting import format_excerpt
from ubench_tasks.parsing.markup import normalize_rich_text
from ubench_tasks.parsing.refusals import RefusalSplit, is_refusal, split_refusal
from ubench_tasks.parsing.refusals.prediction_cache import classify_texts
from ubench_tasks.parsing.words import count_words
from ubench_tasks.records import Case, Score
from ubench_tasks.redaction import SECRETS

_BATCH_SIZE = 64
_MAX_OBVIOUS_REFUSAL_WORDS = 4
_MAX_QUOTED_LENGTH = 200


def is_unanswerable(case: Case, refusal_phrases: Sequence[str] = ()) -> bool:
    """Return whether `case` must be declined, as its key `unanswerable` states.

    Without that key, it must if it lists the check `refuses`, or if its expected answer is a
    refusal, by the classifier or by one of `refusal_phrases`.
    """
    if case.unanswerable is not None:
        return case.unanswerable
    has_refusal_check = any(
        "refuses" in entry if isinstance(entry, dict) else entry == "refuses"
        for entry in case.checks
    )
    return has_refusal_check or any(
        is_refusal(expected_text, tuple(refusal_phrases))
        for expected_text in get_expected_texts(case)
    )


def describe_invalid_unanswerable(case: Case) -> str | None:
    """Return an error message if `case` has the key `unanswerable` with a non-boolean value."""
    if case.unanswerable is None and case.unanswerable_text:
        return f"`unanswerable` is {case.unanswerable_text!r:.80}, not true or false"
    return None


def split_reply(context: Context, phrases: Sequence[str], expects_refusal: bool) -> RefusalSplit:
    """Return the refusal and the claims of the reply in `context`; `phrases` always decline.

    A reply that the provider marks as a refusal has no claims. Unless `expects_refusal`, a sentence
    that repeats the expected answer or a passage is a claim, however it is worded.
    """
    if context.reply.is_refusal:
        return RefusalSplit(context.output or "(no text)", [])
    return split_refusal(
        context.output_without_citations,
        phrases,
        lambda: context.source_texts,
        lambda: [] if expects_refusal else [*get_expected_texts(context.case), *context.passages],
    )


class RefusalCheck(Check, ConstantBaselineMixin, ExpectedRefusalMixin):
    """Passes if the reply declines exactly where the case is unanswerable."""

    serialized_name = "Refuses"
    phrases: NonBlankTextList | None = None

    shorthand = "phrases"
    object_reading = "answer"

    def fault(self, case: Case) -> str | None:
        """Return an error message if the key `unanswerable` of `case` is not a boolean."""
        return describe_invalid_unanswerable(case)

    def accepts_refusal(self, case: Case) -> bool:
        """Return True for any `case`, since this check exists to score refusals."""
        return True

    def expects_refusal(self, case: Case) -> bool:
        """Return whether the model must decline `case`, as its key `unanswerable` states.

        Without that key, it must if the case has neither an answer nor checks, lists the check
        `refuses`, or has a refusal as its answer.
        """
        if case.answer is None and not case.checks and case.unanswerable is None:
            return True
        return is_unanswerable(case, self.phrases or ())

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return `[True]` if the model must decline `case`, or else `[False]`.

        These answers are counted over all cases to compute the majority-class baseline.
        """
        return [self.expects_refusal(case)]

    def score_all(self, contexts: Sequence[Context]) -> list[Score]:
        """Return the score for each of `contexts`, classifying their texts in batches."""
        scores = []
        for batch in batched(contexts, _BATCH_SIZE, strict=False):
            texts = [context.output_without_citations for context in batch]
            for context in batch:
                if context.case.unanswerable is None:
                    texts += get_expected_texts(context.case)
            classify_texts(texts)
            scores += super().score_all(batch)
        return scores

    def score(self, context: Context) -> Score:
        """Pass if the reply in `context` declines exactly when its case requires that.

        A required refusal must not guess. Any other reply must make a claim, and fails if it
        declines, whatever follows.
        """
        expects_refusal = self.expects_refusal(context.case)
        refusal, claims = split_reply(context, self.phrases or (), expects_refusal)
        if not expects_refusal:
            if refusal:
                return Score(
                    False, f"it declines, though the case has an answer: {_quote_sentence(refusal)}"
                )
            if not claims or _echoes_question(context):
                return Score(False, "it gives no answer, though the case has one")
            return PASSED
        if not refusal:
            return Score(False, f"it does not decline{_explain_inferred_refusal(context.case)}")
        if claims:
            return Score(False, f"it declines, but also says {_quote_sentence(claims[0])}")
        return PASSED


def _quote_sentence(text: str) -> str:
    """Return an excerpt of `text` as a string literal, with secrets redacted before truncation."""
    return format_excerpt(SECRETS.redact_text(text), _MAX_QUOTED_LENGTH)


def _echoes_question(context: Context) -> bool:
    """Return whether the reply in `context` is only the case's question, or a question in it."""
    return context.output.endswith("?") and context.normalized_output in normalize_rich_text(
        context.input
    )


def _explain_inferred_refusal(case: Case) -> str:
    """Return a hint if a long expected answer made `case` unanswerable, which may be a misreading.

    Return "" for any other case. The hint starts with a semicolon, to follow a failure's reason.
    """
    word_counts = map(count_words, get_expected_texts(case))
    if case.unanswerable is None and max(word_counts, default=0) > _MAX_OBVIOUS_REFUSAL_WORDS:
        return "; if the expected answer is no refusal, set `unanswerable: false`"
    return ""
