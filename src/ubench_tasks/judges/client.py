"""Sends questions to judges, and determines whether each jury can be trusted."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from ubench_tasks.checks import Check, Context
from ubench_tasks.checks.hooks import flatten_checks
from ubench_tasks.checks.judge_provider import JudgeAdjustment, JudgeProvider
from ubench_tasks.checks.judged import JudgedCheck, get_yes_probability, replace_yes_logit
from ubench_tasks.checks.model_graded import SemanticEquivalenceCheck
from ubench_tasks.checks.retrieval import GroundednessCheck
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_text
from ubench_tasks.judges import prompts
from ubench_tasks.judges.bias import estimate_judge_bias, needs_bias_correction
from ubench_tasks.judges.calibration_files import (
    CalibrationKey,
    CalibrationRecord,
    get_calibration_path,
    read_calibrations,
    read_shared_calibration,
)
from ubench_tasks.judges.sanity_checks import build_sanity_checks
from ubench_tasks.records import Case, Judgement, JudgeQuestion, Reply, Request, hash_json
from ubench_tasks.stats.agreement import ConfusionCounts
from ubench_tasks.stats.calibrator import compute_logit
from ubench_tasks.targets import Target, list_source_files
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.model_version import compute_model_version
from ubench_tasks.targets.pool import TargetPool

_OPTIONS_OUTSIDE_CALIBRATION_KEY = ("judges", "measure")
_OTHER_JUDGE_NOTE = "its calibration is for another judge, and is not used"
_OLD_FORMAT_NOTE = "its calibration predates the correction of judge bias; calibrate it again"
_SHARED_CALIBRATION_NOTE = "its calibration is not this benchmark's own"
_STALE_REASON = (
    "its calibration is stale, as the judge or its prompt has changed; run `ubench calibrate` again"
)


@dataclass(frozen=True)
class JuryStatus:
    """The judges of one check, and what is known about their reliability."""

    members: Sequence[object] = ()
    """The name and the endpoint of each judge, by component. Results store a hash of it."""
    calibration: ConfusionCounts | None = None
    untrusted_reason: str = ""
    """Why the jury cannot be trusted, or "" if it can."""
    note: str = ""


@dataclass(frozen=True)
class JudgeClient(JudgeProvider):
    """Provides the judges of the project at `project_root`, with their calibrations."""

    target_pool: TargetPool
    project_root: Path
    generation_client: GenerationClient
    ignores_calibrations: bool = False
    """Whether stored calibrations are ignored, as they are while a judge is being tested."""

    def validate_judges(self, checks: Sequence[Check]) -> None:
        """Open each judge of `checks`, so that a configuration error precedes any model call.

        Raise `UbenchError` if an NLI model is to judge anything but groundedness, or semantic
        equivalence without a glossary.
        """
        for check in list_judged_checks(checks):
            for judge in self._open_jury(check):
                if judge.capabilities.is_nli_model and not _supports_nli_judge(check):
                    raise UbenchError(
                        f"{judge.name} can only judge `grounded`, and `meaning` without a "
                        f"glossary, not the check {check.name}"
                    )

    def list_targets(self, checks: Sequence[Check]) -> list[Target]:
        """Return the target of each judge of `checks`."""
        return [judge for check in list_judged_checks(checks) for judge in self._open_jury(check)]

    def _open_jury(self, check: JudgedCheck) -> list[Target]:
        """Return the target of each judge of `check`."""
        return [
            self.target_pool.get_judge(judge_name, self.project_root)
            for judge_name in check.judge_names
        ]

    # Judgements

    def request_judgements(
        self, judge_name: str, questions: Sequence[JudgeQuestion], repeat_index: int
    ) -> tuple[str, list[Judgement]]:
        """Return the display name of the judge `judge_name`, and its answer to each of `questions`.

        "" names the run's judge. `repeat_index` distinguishes repeated requests in the cache. If
        the judge's token probabilities decide, a symmetric question is asked in both orders and
        averaged.
        """
        judge = self.target_pool.get_judge(judge_name, self.project_root)
        # A symmetric question is also asked in the other order, to cancel position bias.
        swapped_questions = [
            replace(question, text=question.swapped_text)
            for question in questions
            if question.swapped_text and needs_bias_correction(judge)
        ]
        judgements = self._request_verdicts(judge, [*questions, *swapped_questions], repeat_index)
        if swapped_questions:
            forward_judgements = judgements[: len(questions)]
            swapped_judgements = judgements[len(questions) :]
            judgements = list(
                map(_average_orders, forward_judgements, swapped_judgements, strict=True)
            )
        return judge_name or judge.name, judgements

    def _request_verdicts(
        self, judge: Target, questions: Sequence[JudgeQuestion], repeat_index: int
    ) -> list[Judgement]:
        """Return the judgement of `judge` on each of `questions`, in the same order.

        An unparsable verdict is not cached, and is retried up to `MAX_RETRIES` times before it
        becomes an error. Each judgement logs the replies of all its attempts.
        """
        grade_key = questions[0].grade_key if questions else ""

        def has_verdict(request: Request, reply: Reply) -> bool:
            """Return whether `reply` to `request` is parsable, and so may be cached."""
            return not prompts.parse_verdict(request, reply, grade_key).error

        judgements = [Judgement() for _ in questions]
        pending_indices = list(range(len(questions)))
        for attempt_index in range(1 + prompts.MAX_RETRIES):
            requests = [
                prompts.build_verdict_request(questions[index], judge, repeat_index, attempt_index)
                for index in pending_indices
            ]
            replies = self.generation_client.generate_replies(
                judge, requests, should_save=has_verdict
            )
            retry_indices = []
            for index, request, reply in zip(pending_indices, requests, replies, strict=True):
                judgement = prompts.parse_verdict(request, reply, grade_key)
                attempt_log = (*judgements[index].log, reply.error or reply.text)
                judgements[index] = replace(judgement, log=attempt_log)
                if judgement.error and prompts.is_retryable(reply):
                    retry_indices.append(index)
            if not retry_indices:
                break
            pending_indices = retry_indices
        return judgements

    def get_adjustment(self, check: JudgedCheck) -> JudgeAdjustment:
        """Return the corrections to apply to the outputs of the judges of `check`.

        These are each judge's bias (a log-odds offset) and an optional logistic regression, both
        from the stored calibration. Without a valid calibration there are only biases, estimated by
        calling each judge whose token probabilities decide its verdicts.
        """
        record, _ = self._load_calibration(check)
        if record:
            return JudgeAdjustment(record.biases, record.calibrator)
        biases = {}
        for judge_name in check.judge_names:
            if needs_bias_correction(self.target_pool.get_judge(judge_name, self.project_root)):
                bias = estimate_judge_bias(check, judge_name, self)
                if bias is not None:
                    biases[judge_name] = bias
        return JudgeAdjustment(biases)

    # Calibrations

    def build_calibration_key(self, check: JudgedCheck) -> CalibrationKey:
        """Return the key that a stored judge calibration must have to apply to `check`.

        It has the check's relevant options under "check", and each judge's name and endpoint id
        under "judges".
        """
        definition = {
            option_name: value
            for option_name, value in check.build_definition().items()
            if option_name not in _OPTIONS_OUTSIDE_CALIBRATION_KEY
        }
        judge_identities = [[judge.name, judge.endpoint_id] for judge in self._open_jury(check)]
        return {"check": definition, "judges": judge_identities}

    def compute_fingerprint(self, check: JudgedCheck) -> str:
        """Return a hash of the prompt of `check`, and of its judges' versions and source files."""
        probe_case = Case("", "Which?", "This one.", fields={"context": "It is this one."})
        questions = check.build_questions(Context(probe_case, (), Reply("It is that one.")))
        hashed_values: list[object] = [[question.task, question.text] for question in questions]
        for judge in self._open_jury(check):
            source_texts = [read_text(source_path) for source_path in list_source_files(judge)]
            hashed_values.append([compute_model_version(judge).version, source_texts])
        return hash_json(hashed_values)

    def _load_calibration(self, check: JudgedCheck) -> tuple[CalibrationRecord | None, JuryStatus]:
        """Return the stored calibration of `check`, or None, and whether its judges are trusted.

        The benchmark's own record takes precedence over the project-wide one. None is returned for
        a record that is ignored, predates bias correction, or is stale because the check, its
        prompt or its judges changed. The judges are untrusted if it is stale, or shows them to be
        no better than random.
        """
        calibration_path = get_calibration_path(check)
        calibration_key = self.build_calibration_key(check)
        stored_records = read_calibrations(calibration_path) if calibration_path else []
        check_records = [record for record in stored_records if record.check_name == check.name]
        benchmark_record = next(
            (record for record in check_records if record.judges == calibration_key["judges"]), None
        )
        record = None
        if not self.ignores_calibrations:
            record = benchmark_record or read_shared_calibration(calibration_key)
        if record is None:
            return None, JuryStatus(note=_OTHER_JUDGE_NOTE if check_records else "")
        if not record.judge_fingerprint and any(map(needs_bias_correction, self._open_jury(check))):
            return None, JuryStatus(note=_OLD_FORMAT_NOTE)
        if record.key != calibration_key or (
            record.judge_fingerprint and record.judge_fingerprint != self.compute_fingerprint(check)
        ):
            return None, JuryStatus(untrusted_reason=_STALE_REASON)
        return record, JuryStatus(
            calibration=record.counts,
            untrusted_reason=""
            if record.counts.is_better_than_random
            else "its judge is no better than chance",
            note="" if benchmark_record else _SHARED_CALIBRATION_NOTE,
        )

    # Trust

    def evaluate_juries(self, checks: Sequence[Check]) -> dict[str, JuryStatus]:
        """Return, by check name, whether the judges of each of `checks` can be trusted.

        Checks without judges are omitted. Judges without a calibration are called on six examples
        with known verdicts.
        """
        statuses_by_name = {}
        for check in checks:
            judged_components = list_judged_checks([check])
            if not judged_components:
                continue
            statuses = [self._load_calibration(component)[1] for component in judged_components]
            if isinstance(check, JudgedCheck):
                base_status = statuses[0]
            else:
                # The checks of different cases may share a name, so a mismatch is not staleness.
                statuses = [status if status.calibration else JuryStatus() for status in statuses]
                base_status = JuryStatus()
            members = [
                self.build_calibration_key(component)["judges"] for component in judged_components
            ]
            untrusted_reason = self._find_untrusted_reason(judged_components, statuses)
            statuses_by_name[check.name] = JuryStatus(
                members, base_status.calibration, untrusted_reason, base_status.note
            )
        return statuses_by_name

    def _find_untrusted_reason(
        self, checks: Sequence[JudgedCheck], statuses: Sequence[JuryStatus]
    ) -> str:
        """Return the first reason to distrust the judges of `checks`, or "" if there is none.

        `statuses` has the calibration status of each check. Uncalibrated judges are called on six
        examples with known verdicts, and must get them all right.
        """
        for check, status in zip(checks, statuses, strict=True):
            if status.untrusted_reason:
                return status.untrusted_reason
            if not status.calibration and (failure_reason := self._run_sanity_checks(check)):
                return failure_reason
        return ""

    def _run_sanity_checks(self, check: JudgedCheck) -> str | None:
        """Test the judges of `check` on six examples with known verdicts; return why they fail.

        Return None if they pass all. The result is cached for each set of judges and form of
        question.
        """
        sanity_checks = build_sanity_checks(check)
        failure_counts = self.target_pool.sanity_check_failures
        cache_key = repr([self.build_calibration_key(sanity_checks.check), self.project_root])
        if cache_key not in failure_counts:
            uncalibrated_client = replace(self, ignores_calibrations=True)
            failure_counts[cache_key] = sanity_checks.count_failures(uncalibrated_client)
        if not failure_counts[cache_key]:
            return None
        return (
            f"its judge failed {failure_counts[cache_key]} of {len(sanity_checks.examples)} "
            "sanity checks; use another judge, or run `ubench calibrate`"
        )


def list_judged_checks(checks: Sequence[Check]) -> list[JudgedCheck]:
    """Return the judged checks among `checks` and their components."""
    return [check for check in flatten_checks(checks) if isinstance(check, JudgedCheck)]


def _supports_nli_judge(check: JudgedCheck) -> bool:
    """Return whether each question of `check` reduces to entailment between two texts.

    That is so for a groundedness check, and for a semantic equivalence check without a glossary.
    """
    if isinstance(check, SemanticEquivalenceCheck):
        return not check.glossary
    return isinstance(check, GroundednessCheck)


def _average_orders(forward: Judgement, swapped: Judgement) -> Judgement:
    """Return the judgement with the mean log-odds of `forward` and `swapped`, or their error.

    They answer one question with its two texts in opposite orders. Both log-odds of "yes" become
    the result's `features`.
    """
    if forward.error:
        return forward
    if swapped.error:
        return swapped
    yes_logits = (
        compute_logit(get_yes_probability(forward)),
        compute_logit(get_yes_probability(swapped)),
    )
    return replace(replace_yes_logit(forward, sum(yes_logits) / 2), features=yes_logits)
