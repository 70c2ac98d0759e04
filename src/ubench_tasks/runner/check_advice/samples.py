"""Samples of bounded size from the replies that a check failed or passed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.scoring import build_contexts
from ubench_tasks.checks import Check, Context
from ubench_tasks.checks.application import apply_check
from ubench_tasks.checks.hooks import CompositeMixin, LabelProbabilitiesMixin, get_case_components
from ubench_tasks.checks.labels import ExactMatchCheck, LabelCheck, get_expected_labels
from ubench_tasks.checks.number import NumberCheck
from ubench_tasks.checks.text import ContainsCheck, EqualsCheck, get_expected_texts
from ubench_tasks.parsing.markup import normalize_rich_text
from ubench_tasks.parsing.mentions import (
    is_assertion,
    list_mentioned_answers,
    list_mentioning_sentences,
)
from ubench_tasks.records import Attempt, Case, Score, as_text

MAX_SAMPLE_SIZE = 50
_MAX_SAMPLE_CHARACTERS = 60_000
_MAX_KNOWN_CASES = 100
_SAMPLING_SEED = 0
_BUILT_IN_MODULE_PREFIX = "ubench_tasks.checks."


def is_label_check(check: Check) -> bool:
    """Return whether `check` compares the label of a reply with the expected one."""
    return isinstance(check, LabelCheck | ExactMatchCheck)


def is_answer_check(check: Check) -> bool:
    """Return whether `check` is a built-in one that compares a reply's text with an answer.

    A plug-in is excluded even if it is a subclass, because scoring again may have side effects.
    """
    is_built_in = type(check).__module__.startswith(_BUILT_IN_MODULE_PREFIX)
    if not is_built_in or isinstance(check, LabelProbabilitiesMixin):
        return False
    return is_label_check(check) or isinstance(check, NumberCheck | EqualsCheck | ContainsCheck)


def list_expected_answers(check: Check, case: Case) -> list[str]:
    """Return the normalized labels or texts that `check` expects for `case`."""
    projected_case = check.project_case(case)
    if is_label_check(check):
        return get_expected_labels(projected_case)
    if isinstance(check, NumberCheck) and check.value is not None:
        return [as_text(check.value).removesuffix(".0")]
    option_texts = check.text if isinstance(check, EqualsCheck | ContainsCheck) else None
    return list(map(normalize_rich_text, option_texts or get_expected_texts(projected_case)))


@dataclass(frozen=True)
class SampledReply:
    """A reply in `context`, with the `score` that `check` gave it."""

    check: Check
    context: Context
    score: Score
    known_answers: Collection[str]
    """Normalized answers of the benchmark's cases, which the reply may give in place of its own."""

    @cached_property
    def is_complete(self) -> bool:
        """Whether the reply has text, and was neither truncated nor marked as a refusal."""
        reply = self.context.reply
        is_finished = reply.finish_reason == "stop" and not reply.is_refusal
        return is_finished and not self.context.is_output_empty

    @cached_property
    def text(self) -> str:
        """The part of the reply that the check reads: its `path`, answer field or whole text."""
        if self.check.path:
            return (self.context.project_to_path(self.check.path) or self.context).output
        return self.context.answer_context.output

    @cached_property
    def expected_answers(self) -> list[str]:
        """The normalized answers that are correct for the case."""
        return list_expected_answers(self.check, self.context.case)

    @cached_property
    def mentioned_answers(self) -> list[str]:
        """The correct answers that the reply mentions."""
        return list_mentioned_answers(self.text, self.expected_answers)

    @cached_property
    def other_answers(self) -> list[str]:
        """The known answers that the reply mentions, and that are no part of a correct one."""
        return [
            answer
            for answer in list_mentioned_answers(self.text, self.known_answers)
            if not any(list_mentioned_answers(text, [answer]) for text in self.expected_answers)
        ]

    @cached_property
    def mentions(self) -> list[tuple[str, str]]:
        """Each sentence that mentions a correct answer, paired with that answer."""
        return [
            (sentence, answer)
            for answer in self.mentioned_answers
            for sentence in list_mentioning_sentences(self.text, answer)
        ]

    @cached_property
    def assertions(self) -> list[tuple[str, str]]:
        """Those of `mentions` that have no negation, hedge or other answer."""
        return [mention for mention in self.mentions if is_assertion(*mention, self.other_answers)]

    @property
    def asserts_only_expected(self) -> bool:
        """Whether the reply asserts a correct answer wherever it mentions one, and no other."""
        return bool(self.mentions) and self.assertions == self.mentions and not self.other_answers


def select_attempts(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return up to `MAX_SAMPLE_SIZE` of `attempts`, chosen with a fixed seed, in their order.

    A reply is omitted if it would take the sample over `_MAX_SAMPLE_CHARACTERS`.
    """
    sample_size = min(len(attempts), MAX_SAMPLE_SIZE)
    selected_indices = []
    remaining_characters = _MAX_SAMPLE_CHARACTERS
    for index in Random(_SAMPLING_SEED).sample(range(len(attempts)), sample_size):
        reply_length = len(attempts[index].reply.text)
        if reply_length <= remaining_characters:
            selected_indices.append(index)
            remaining_characters -= reply_length
    return [attempts[index] for index in sorted(selected_indices)]


def sample_replies(
    benchmark: Benchmark, check: Check, attempts: Sequence[Attempt]
) -> list[SampledReply]:
    """Return a sample of bounded size from `attempts`, which `check` of `benchmark` has scored."""
    sampled_attempts = select_attempts(attempts)
    cases = [attempt.case for attempt in sampled_attempts]
    contexts = build_contexts(benchmark, cases, [attempt.reply for attempt in sampled_attempts])
    stride = max(len(benchmark.cases) // _MAX_KNOWN_CASES, 1)
    known_answers = {
        answer
        for case in (*cases, *benchmark.cases[::stride])
        for component in get_case_components(check, case)
        for answer in list_expected_answers(component, case)
    }
    replies = []
    for attempt, context in zip(sampled_attempts, contexts, strict=True):
        component, score = _find_deciding_check(check, context, attempt.scores[check.name])
        replies.append(SampledReply(component, context, score, known_answers))
    return replies


def _find_deciding_check(check: Check, context: Context, score: Score) -> tuple[Check, Score]:
    """Return the per-case check that alone caused the failing `score` of `check`, and its score.

    Return `check` and `score` if `check` is not composite, or no built-in answer check did.
    """
    if isinstance(check, CompositeMixin):
        for component in filter(is_answer_check, check.get_case_components(context.case)):
            [component_score] = apply_check(component, [context])
            if component.is_failure(component_score) and component_score.reason == score.reason:
                return component, component_score
    return check, score
