"""Scores a sample of a check's failures with alternatives, and writes a note on the best one."""

from collections.abc import Iterable, Iterator, Sequence
from copy import replace
from functools import cached_property
from itertools import compress
from statistics import mode
from typing import NamedTuple

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.scoring import build_contexts
from ubench_tasks.checks import Check
from ubench_tasks.checks.hooks import CompositeMixin, get_components
from ubench_tasks.checks.labels import LabelCheck
from ubench_tasks.checks.number import NumberCheck
from ubench_tasks.formatting import format_excerpt
from ubench_tasks.parsing.refusals import is_refusal
from ubench_tasks.parsing.words import extract_label
from ubench_tasks.records import Attempt, Score
from ubench_tasks.redaction import SECRETS
from ubench_tasks.runner.check_advice.alternatives import (
    MIN_MISREAD_FRACTION,
    Alternative,
    iter_alternatives,
    iter_pattern_alternatives,
)
from ubench_tasks.runner.check_advice.samples import (
    SampledReply,
    is_answer_check,
    is_label_check,
    sample_replies,
)

_MIN_MISREAD_COUNT = 2
_MAX_EXCERPT_LENGTH = 100
_TEXT_ADVICE = "ask for it in the prompt, or locate it with the option `pattern` or `path`"
_JSON_ADVICE = (
    "the expected answers are JSON objects, so ask for one in the prompt or with "
    "`response_format`, or else write the expected answers as plain text"
)


class _Finding(NamedTuple):
    """The `replies` that a check did not read, a clause on why, and `advice` for the user."""

    replies: Sequence[SampledReply]
    diagnosis: str
    advice: str


def iter_advice_notes(benchmark: Benchmark, attempts: Sequence[Attempt]) -> Iterator[str]:
    """Yield a note for each check of `benchmark` that could not read most of its failed `attempts`.

    Such a reply has the expected answer in another form, or no answer that can be extracted. A
    wrong or hedged answer is neither. Of several label checks with equal advice, only the first
    gets a note. No score changes, and the time is bounded, because the failures are sampled.
    """
    label_advice = set()
    for check in benchmark.checks:
        if not any(map(is_answer_check, get_components(check))):
            continue
        analysis = _FailureAnalysis(benchmark, check, attempts)
        finding = analysis.diagnose()
        if finding is None:
            continue
        if is_label_check(check):
            if finding.advice in label_advice:
                continue
            label_advice.add(finding.advice)
        yield SECRETS.redact_text(analysis.format_note(finding))


class _FailureAnalysis:
    """Finds out whether one check failed replies because it could not read them."""

    def __init__(self, benchmark: Benchmark, check: Check, attempts: Sequence[Attempt]) -> None:
        """Split the `attempts` that `check` of `benchmark` scored into failures and passes."""
        self._benchmark = benchmark
        self._check = check
        self._failed_attempts: list[Attempt] = []
        self._passed_attempts: list[Attempt] = []
        for attempt in attempts:
            score = attempt.scores.get(check.name)
            if score is None or score.is_error:
                continue
            is_failure = check.name in attempt.failed_checks
            (self._failed_attempts if is_failure else self._passed_attempts).append(attempt)

    @cached_property
    def _failures(self) -> list[SampledReply]:
        """A sample of the replies that the check failed."""
        return sample_replies(self._benchmark, self._check, self._failed_attempts)

    @cached_property
    def _passes(self) -> list[SampledReply]:
        """A sample of the replies that the check passed."""
        return sample_replies(self._benchmark, self._check, self._passed_attempts)

    def _is_majority(self, replies: Sequence[SampledReply]) -> bool:
        """Return whether `replies` are over half of the sampled failures, and at least two."""
        return len(replies) >= _MIN_MISREAD_COUNT and 2 * len(replies) > len(self._failures)

    def diagnose(self) -> _Finding | None:
        """Return the finding that explains most failures, or None if the replies are at fault."""
        if len(self._failed_attempts) < _MIN_MISREAD_COUNT:
            return None
        failures = [
            failure
            for failure in self._failures
            if failure.is_complete and is_answer_check(failure.check)
        ]
        if not self._is_majority(failures):
            return None
        # Per-case checks may be of several kinds, of which only the commonest is analyzed.
        check_type = mode(type(failure.check) for failure in failures)
        failures = [failure for failure in failures if type(failure.check) is check_type]
        check = failures[0].check
        return (
            self._find_best_alternative(iter_alternatives(check, failures), failures)
            or self._find_best_alternative(iter_pattern_alternatives(check, failures), failures)
            or self._find_unextracted_replies(failures)
        )

    def _find_best_alternative(
        self, alternatives: Iterable[Alternative], failures: Sequence[SampledReply]
    ) -> _Finding | None:
        """Return a finding for the first of `alternatives` that passes the most `failures`.

        Return None unless one explains most failures, and gains more replies than it loses.
        """
        best_finding = None
        for alternative in alternatives:
            new_scores = [self._rescore_reply(alternative, failure) for failure in failures]
            misread_replies = [
                failure
                for failure, score in zip(failures, new_scores, strict=True)
                if _is_pass(failure.check, score) and alternative.is_evidence(failure, score)
            ]
            if best_finding and len(misread_replies) <= len(best_finding.replies):
                continue
            newly_read_replies = list(
                compress(failures, map(_is_newly_read, failures, new_scores, strict=True))
            )
            if not self._explains_failures(misread_replies, newly_read_replies):
                continue
            if not self._has_net_gain(alternative, len(misread_replies)):
                continue
            advice = f"{alternative.describe()} would pass them {alternative.condition}".strip()
            best_finding = _Finding(misread_replies, "have the expected answer", advice)
            if len(misread_replies) == len(failures):
                break
        return best_finding

    @cached_property
    def _label_benchmark(self) -> Benchmark:
        """The benchmark with `label` in place of its checks, which makes it collect its labels."""
        checks = (LabelCheck(name=self._check.name, path=self._check.path),)
        return replace(self._benchmark, checks=checks, all_checks=checks)

    def _rescore_reply(self, alternative: Alternative, reply: SampledReply) -> Score:
        """Return the score of `reply` with `alternative`, as it would be in a run."""
        if alternative.kind == "label":
            case, recorded_reply = reply.context.case, reply.context.reply
            [context] = build_contexts(self._label_benchmark, [case], [recorded_reply])
            reply = replace(reply, context=context)
        return alternative.score_reply(reply)

    def _explains_failures(
        self, misread_replies: Sequence[SampledReply], newly_read_replies: Sequence[SampledReply]
    ) -> bool:
        """Return whether an alternative that passes `misread_replies` explains most failures.

        It does if they are a majority. For a model that is often wrong, it is enough that
        `newly_read_replies`, from which only the alternative extracts an answer, are a majority,
        and that it passes `MIN_MISREAD_FRACTION` of the failures, with several different answers.
        """
        if self._is_majority(misread_replies):
            return True
        distinct_answers = {tuple(reply.expected_answers) for reply in misread_replies}
        return (
            self._is_majority(newly_read_replies)
            and len(misread_replies) >= MIN_MISREAD_FRACTION * len(self._failures)
            and len(distinct_answers) > 1
        )

    def _has_net_gain(self, alternative: Alternative, misread_count: int) -> bool:
        """Return whether `alternative`, which passes `misread_count` failures, loses fewer passes.

        Both counts are scaled up from their samples. A change to per-case checks loses none.
        """
        if isinstance(self._check, CompositeMixin) or not self._passes:
            return True
        kept_count = sum(
            _is_pass(reply.check, self._rescore_reply(alternative, reply)) for reply in self._passes
        )
        estimated_loss = (1 - kept_count / len(self._passes)) * len(self._passed_attempts)
        return misread_count / len(self._failures) * len(self._failed_attempts) > estimated_loss

    def _find_unextracted_replies(self, failures: Sequence[SampledReply]) -> _Finding | None:
        """Return a finding if most `failures` gave the check no answer to extract, or else None."""
        replies = [failure for failure in failures if failure.score.extracted == ""]
        if not self._is_majority(replies):
            return None
        replies = list(filter(_has_no_competing_answer, replies))
        if not self._is_majority(replies):
            return None
        noun = "number" if isinstance(replies[0].check, NumberCheck) else "label"
        context = replies[0].context
        expects_object = isinstance(context.expected, dict) and not context.has_label_column
        advice = _JSON_ADVICE if expects_object else _TEXT_ADVICE
        return _Finding(replies, f"have no {noun} that the check can extract", advice)

    def format_note(self, finding: _Finding) -> str:
        """Return the note for `finding`, with its counts and its shortest reply as the example."""
        counts = f"{len(finding.replies)} of {len(self._failures)} failing replies"
        if len(self._failures) < len(self._failed_attempts):
            counts += f" (a sample of {len(self._failed_attempts):,})"
        example = min(finding.replies, key=lambda reply: len(reply.text))
        excerpt = format_excerpt(example.text, _MAX_EXCERPT_LENGTH)
        check_name = self._check.name
        if isinstance(self._check, CompositeMixin):
            check_name += f" ({example.check.name})"
        return (
            f"{check_name}: {counts} {finding.diagnosis}, as in case "
            f"{example.context.case.id}: {excerpt}; {finding.advice}"
        )


def _is_pass(check: Check, score: Score) -> bool:
    """Return whether `score`, from `check` or an alternative, is neither failure nor error."""
    return not (score.is_error or check.is_failure(score))


def _is_newly_read(reply: SampledReply, new_score: Score) -> bool:
    """Return whether `new_score` has an answer from `reply` that its own check could not read.

    Every check can read a reply that is only its answer.
    """
    if reply.score.extracted or not new_score.extracted:
        return False
    return extract_label(reply.text) != extract_label(new_score.extracted)


def _has_no_competing_answer(reply: SampledReply) -> bool:
    """Return whether `reply`, from which nothing was extracted, is no hedge, list or refusal.

    It must assert only the expected answer, or mention no answer at all.
    """
    if reply.asserts_only_expected:
        return True
    if reply.mentioned_answers or reply.other_answers:
        return False
    if isinstance(reply.check, NumberCheck) and any(map(str.isdecimal, reply.text)):
        return False
    return not is_refusal(reply.text)
