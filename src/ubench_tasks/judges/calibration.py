"""Fits a calibrator to a jury on labelled examples, and measures its agreement with the labels."""

from collections import Counter
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks import Context
from ubench_tasks.checks.application import apply_check
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.checks.model_graded import SemanticEquivalenceCheck
from ubench_tasks.data.loader import read_cases
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files import project
from ubench_tasks.judges.calibration_files import (
    CalibrationRecord,
    get_calibration_path,
    save_calibration,
)
from ubench_tasks.judges.client import JudgeClient, list_judged_checks
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case, Message, Reply, Score, as_text
from ubench_tasks.stats.agreement import ConfusionCounts
from ubench_tasks.stats.calibrator import Calibrator, fit_calibrator

BUILT_IN_EXAMPLES_PATH = discovery.BUILT_IN_DIRECTORY / "meetings" / "pairs.jsonl"
_LABELS_BY_TEXT = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KAPPA_DECIMALS = 4

type _Verdicts = Sequence[bool | float | None]
"""One verdict for each labelled example. None is an error."""


class _LabelledExample(NamedTuple):
    """A reply to a case, and whether it should pass."""

    case: Case
    reply_text: str
    should_pass: bool


class ObservedRate(NamedTuple):
    """A rate, and the number of examples that it was measured on."""

    value: float
    example_count: int


@dataclass(frozen=True)
class CalibrationReport:
    """The result of `calibrate_check`. An example without a verdict counts as misjudged."""

    record: CalibrationRecord
    uncalibrated_counts: ConfusionCounts
    """The confusion counts of the jury's own verdicts, without the calibrator."""
    error_count: int
    swap_flip_rate: float | None
    """For `meaning`, the fraction of verdicts that change when the two texts are swapped."""
    misjudged_ids: list[str]
    calibration_path: Path

    @property
    def rates(self) -> dict[str, ObservedRate]:
        """The judge's `agreement`, `false_pass_rate` and `false_fail_rate` against the labels.

        Each has the number of examples that it was measured on.
        """
        counts = self.record.counts
        return {
            "agreement": ObservedRate(
                counts.agreement, counts.positive_count + counts.negative_count
            ),
            "false_pass_rate": ObservedRate(
                counts.false_passes / counts.negative_count, counts.negative_count
            ),
            "false_fail_rate": ObservedRate(
                counts.false_fails / counts.positive_count, counts.positive_count
            ),
        }

    @property
    def calibrator_kind(self) -> str:
        """The kind of logistic regression that was fitted to correct the judge's verdicts.

        It is "threshold" for a single weight, "weights" for several, and "none" if none is used.
        """
        if self.record.calibrator is None:
            return "none"
        return "weights" if len(self.record.calibrator.weights) > 1 else "threshold"

    def summarize_metrics(self) -> dict[str, object]:
        """Return the metrics of a judge against labelled examples, by JSON key.

        They are the example and error counts, Cohen's kappa with and without the fitted correction
        of its verdicts, the kind of that correction, the agreement and error rates, and the rate of
        verdicts that change with text order.
        """
        counts = self.record.counts
        return {
            "pairs": counts.positive_count + counts.negative_count,
            "kappa": round(counts.kappa, _KAPPA_DECIMALS),
            "kappa_without_a_fit": round(self.uncalibrated_counts.kappa, _KAPPA_DECIMALS),
            "fit": self.calibrator_kind,
            **{metric_name: rate.value for metric_name, rate in self.rates.items()},
            "swap_flip_rate": self.swap_flip_rate,
            "errors": self.error_count,
        }

    def to_json(self) -> dict[str, object]:
        """Return the output of `ubench calibrate --json`.

        It has the summary metrics, whether the judge beats random guessing, the ids of the
        misjudged examples, and the path of the calibration file.
        """
        return self.summarize_metrics() | {
            "beats_chance": self.record.counts.is_better_than_random,
            "misjudged": self.misjudged_ids,
            "file": str(self.calibration_path),
        }


def select_judged_check(benchmark: Benchmark | None, check_name: str | None) -> JudgedCheck:
    """Return the judged check `check_name` of `benchmark`, or by default its only one.

    Without a benchmark, return `meaning`, the semantic equivalence check, with default options.
    Raise `UbenchError` if the name is unknown, or is None and the benchmark does not have exactly
    one judged check.
    """
    if benchmark is None:
        return SemanticEquivalenceCheck(name="meaning")
    checks_by_name = {check.name: check for check in list_judged_checks(benchmark.checks)}
    if check_name is None and len(checks_by_name) == 1:
        return next(iter(checks_by_name.values()))
    if check_name not in checks_by_name:
        raise UbenchError(
            f"--check: {format_unknown_choice('judged check', check_name or '', checks_by_name)}"
        )
    return checks_by_name[check_name]


def get_examples_path(check: JudgedCheck) -> Path | None:
    """Return the path of the file in which the web interface saves labelled examples for `check`.

    The file may not exist. Return None if the check has no benchmark.
    """
    return check.benchmark_path and project.get_sibling_path(
        check.benchmark_path, f"{check.name}.pairs.jsonl"
    )


def find_default_examples(check: JudgedCheck) -> Path:
    """Return the file of examples that were labelled for `check` in the web interface.

    If there is none, return the built-in examples for the check `meaning`, and raise `UbenchError`
    for any other.
    """
    examples_path = get_examples_path(check)
    if examples_path and examples_path.exists():
        return examples_path
    if isinstance(check, SemanticEquivalenceCheck):
        return BUILT_IN_EXAMPLES_PATH
    raise UbenchError(
        f"--pairs is required for {check.name}: the built-in labelled examples are for `meaning`"
    )


def calibrate_check(
    check: JudgedCheck, examples_path: Path, judge_client: JudgeClient, system_prompt: str = ""
) -> CalibrationReport:
    """Calibrate the judges of `check` on the labelled examples at `examples_path`.

    The judges score each example as a reply under `system_prompt`. A logistic regression from their
    outputs to the labels is kept only if it improves on their own verdicts. Write the calibration
    file, and return a report of their agreement with the labels.
    """
    examples = _read_examples(examples_path, check)
    labels = [example.should_pass for example in examples]
    check = check.copy_with_cases(check.cases or [example.case for example in examples])
    check = check.model_copy(update={"measure": False})
    judge_client = replace(judge_client, ignores_calibrations=True)
    judge_client.validate_judges([check])

    scores = _score_examples(check, examples, judge_client, system_prompt)
    swap_flip_rate = None
    if isinstance(check, SemanticEquivalenceCheck):
        swapped_examples = list(map(_swap_texts, examples))
        swapped_scores = _score_examples(check, swapped_examples, judge_client, system_prompt)
        swap_flip_rate = fmean(
            score.value != swapped_score.value
            for score, swapped_score in zip(scores, swapped_scores, strict=True)
        )
    calibrator, verdicts_by_round = _fit_calibrator(scores, labels)
    calibration_key = judge_client.build_calibration_key(check)
    record = CalibrationRecord(
        check_definition=calibration_key["check"],
        judges=calibration_key["judges"],
        counts=_count_outcomes(verdicts_by_round, labels),
        check_name=check.name,
        biases=judge_client.get_adjustment(check).biases,
        judge_fingerprint=judge_client.compute_fingerprint(check),
        calibrator=calibrator,
    )
    misjudged_ids = [
        example.case.id
        for example, verdict in zip(examples, verdicts_by_round[0], strict=True)
        if verdict is not example.should_pass
    ]
    return CalibrationReport(
        record=record,
        uncalibrated_counts=_count_outcomes([[score.value for score in scores]], labels),
        error_count=sum(score.is_error for score in scores),
        swap_flip_rate=swap_flip_rate,
        misjudged_ids=misjudged_ids,
        calibration_path=save_calibration(record, get_calibration_path(check)),
    )


def _read_examples(examples_path: Path, check: JudgedCheck) -> list[_LabelledExample]:
    """Return the labelled examples at `examples_path`, validated for `check`, except disabled ones.

    Raise `UbenchError` unless some should pass and some should fail.
    """
    examples = [
        _parse_example(case, check) for case in read_cases(examples_path) if not case.is_blocked
    ]
    if {example.should_pass for example in examples} != {True, False}:
        message = 'calibration needs examples with "pass": true and examples with "pass": false'
        raise UbenchError(message, examples_path)
    return examples


def _parse_example(case: Case, check: JudgedCheck) -> _LabelledExample:
    """Return the labelled example in the keys "reply" and "pass" of `case`.

    Raise `UbenchError` if either is missing or invalid, or if the case is invalid for `check`.
    """
    fields = {key.strip().lower(): value for key, value in case.fields.items()}
    reply_text = as_text(fields.get("reply"))
    should_pass = _LABELS_BY_TEXT.get(as_text(normalize_value(fields.get("pass"))))
    if not reply_text.strip() or should_pass is None:
        raise UbenchError(
            'a labelled example needs "reply", and "pass": true or false', case.source_location
        )
    check.validate_case(case)
    return _LabelledExample(case, reply_text, should_pass)


def _swap_texts(example: _LabelledExample) -> _LabelledExample:
    """Return `example` with its reply and its expected answer exchanged."""
    swapped_case = replace(example.case, answer=example.reply_text)
    return _LabelledExample(swapped_case, as_text(example.case.answer), example.should_pass)


def _score_examples(
    check: JudgedCheck,
    examples: Sequence[_LabelledExample],
    judge_client: JudgeClient,
    system_prompt: str,
) -> list[Score]:
    """Return the score of `check` for each of `examples`, as replies under `system_prompt`."""
    prompt = (Message("system", system_prompt),) if system_prompt else ()
    contexts = [
        Context(example.case, prompt, Reply(example.reply_text), judges=judge_client)
        for example in examples
    ]
    return apply_check(check, contexts)


def _fit_calibrator(
    scores: Sequence[Score], labels: Sequence[bool]
) -> tuple[Calibrator | None, list[_Verdicts]]:
    """Fit a logistic regression that predicts `labels` from the judge's features in `scores`.

    Return it, or None if it does not improve on the scores, and the verdict on each example in each
    round of cross-validation. The features are numbers such as the judge's log-odds. An example
    without any, such as a refusal that no judge saw, keeps its score.
    """
    original_verdicts = [score.value for score in scores]
    fitted_indices = [index for index, score in enumerate(scores) if score.features]
    if not fitted_indices:
        return None, [original_verdicts]
    calibrator, predictions_by_round = fit_calibrator(
        [scores[index].features for index in fitted_indices],
        [scores[index].value is True for index in fitted_indices],
        [labels[index] for index in fitted_indices],
    )
    verdicts_by_round: list[_Verdicts] = []
    for predictions in predictions_by_round:
        round_verdicts = list(original_verdicts)
        for index, prediction in zip(fitted_indices, predictions, strict=True):
            round_verdicts[index] = prediction
        verdicts_by_round.append(round_verdicts)
    return calibrator, verdicts_by_round


def _count_outcomes(
    verdicts_by_round: Sequence[_Verdicts], labels: Sequence[bool]
) -> ConfusionCounts:
    """Return the confusion counts against `labels`, averaged over `verdicts_by_round`.

    Each round has a verdict for each label. An error (None) counts as incorrect. The counts are
    rounded to integers.
    """
    correct_counts = Counter(
        label
        for verdicts in verdicts_by_round
        for verdict, label in zip(verdicts, labels, strict=True)
        if verdict is label
    )
    true_passes = round(correct_counts[True] / len(verdicts_by_round))
    true_fails = round(correct_counts[False] / len(verdicts_by_round))
    false_fails = labels.count(True) - true_passes
    false_passes = labels.count(False) - true_fails
    return ConfusionCounts(true_passes, false_fails, false_passes, true_fails)
