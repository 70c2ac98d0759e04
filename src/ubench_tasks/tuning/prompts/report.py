"""The sections of the report and the JSON keys that are specific to `ubench optimize`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ubench_tasks.benchmarks.editing import EditablePrompt
from ubench_tasks.formatting import format_count
from ubench_tasks.records import Verdict, combine_verdicts
from ubench_tasks.records.serialization import serialize
from ubench_tasks.reports.comparison import style_diff_lines
from ubench_tasks.reports.document import Block, Cell, Span, Table, make_heading
from ubench_tasks.tuning.evaluation import HeldOutEvaluation
from ubench_tasks.tuning.prompts.state import SearchSummary
from ubench_tasks.tuning.strategy import StrategyReport


@dataclass(frozen=True, kw_only=True)
class PromptChange:
    """The edit that gives a benchmark the best `prompt`, and what became of it."""

    prompt: EditablePrompt
    diff_lines: Sequence[str]
    """Empty if the benchmark's own prompt is the best."""
    diff_path: Path
    copy_path: Path | None
    """For a built-in benchmark, which is read-only: a copy with the edit."""
    is_saved: bool
    regressions_since_search: Sequence[str]
    """What is worse under `prompt` than when that was first run on the test cases."""


def build_prompt_report(
    summary: SearchSummary, change: PromptChange, evaluation: HeldOutEvaluation
) -> StrategyReport:
    """Return the report sections, verdict and JSON keys of `ubench optimize`.

    They describe the prompts tried in `summary`, the `change` to the best one, and its test results
    in `evaluation`.
    """
    search_parts: list[Block] = [_build_candidate_table(summary)]
    if change.diff_lines:
        search_parts.append(make_heading("The change", Span(f" {change.diff_path}", "dim")))
        search_parts += style_diff_lines(change.diff_lines)
    return StrategyReport(
        title="Prompts",
        stop_reason=summary.stop_reason,
        search_parts=search_parts,
        has_change=bool(change.diff_lines),
        warnings=list(_iter_warnings(change, evaluation)),
        change_name="change",
        verdict=_decide_verdict(change, evaluation),
        conclusion=_describe_next_step(change, evaluation),
        json_fields={
            "stopped": summary.stop_reason,
            "best_round": summary.best_number,
            "rounds": serialize(summary.candidates),
            "system": change.prompt.system,
            "examples": [
                {"question": example.question, "answer": example.answer}
                for example in change.prompt.examples
            ],
            "change": str(change.diff_path),
            "copy": str(change.copy_path) if change.copy_path else None,
            "accepted": change.is_saved,
            "regressions_since_search": change.regressions_since_search,
        },
    )


def _decide_verdict(change: PromptChange, evaluation: HeldOutEvaluation) -> Verdict:
    """Return "pass", "fail" or "inconclusive" for the prompt edit `change` and its test runs.

    It is "fail" if `evaluation` has a regression against the original prompt, or `change` lists one
    against an earlier run of the edited prompt. Otherwise it is the verdict of `evaluation`, but at
    best "inconclusive" if the prompt was edited and a reply is an error.
    """
    if evaluation.has_regression or change.regressions_since_search:
        return "fail"
    if change.diff_lines and evaluation.error_count:
        return combine_verdicts([evaluation.verdict, "inconclusive"])
    return evaluation.verdict


def _build_candidate_table(summary: SearchSummary) -> Table:
    """Return a table with a row for each prompt that the search in `summary` tried.

    A row has its description, example count, validation case count and score. The best prompt is
    marked "(kept)".
    """
    rows: list[list[Cell]] = []
    for candidate in summary.candidates:
        kept_suffix = " (kept)" if candidate.number == summary.best_number else ""
        rows.append(
            [
                candidate.description + kept_suffix,
                candidate.example_count,
                candidate.case_count,
                f"{candidate.score:.1%}",
            ]
        )
    return Table(["prompt", "examples", "validation cases", "score"], rows)


def _iter_warnings(change: PromptChange, evaluation: HeldOutEvaluation) -> Iterator[str]:
    """Yield up to two warnings on the test runs in `evaluation` of the prompt edit `change`.

    One is for a non-empty edit that improves no metric significantly. The other lists the metrics
    that regressed.
    """
    tuned_runs = evaluation.tuned_runs
    has_improvement = any(difference.finding == "better" for difference in tuned_runs.differences)
    if change.diff_lines and not has_improvement:
        yield "On the test cases, no rate is significantly better than before."
    if tuned_runs.regressions:
        yield f"These are worse than before: {'; '.join(tuned_runs.regressions)}."


def _describe_next_step(change: PromptChange, evaluation: HeldOutEvaluation) -> str:
    """Return the report's conclusion on the prompt edit `change`, given its `evaluation`.

    It says that no prompt was better, where the edited copy of a built-in benchmark is, that the
    edit is saved, why it was rejected (a regression or errors), or that `--accept` will save it.
    """
    if not change.diff_lines:
        return "No prompt did better than the benchmark's own on the validation cases."
    if change.copy_path:
        return f"A built-in benchmark is read-only; a copy with the change is {change.copy_path}"
    if change.is_saved:
        return "The change is saved."
    if change.regressions_since_search:
        return (
            "Nothing was changed: the best prompt does worse than it did after the search "
            f"({'; '.join(change.regressions_since_search)}), so the application has changed. "
            "Repair it, or search again with --overwrite."
        )
    if evaluation.has_regression:
        return "Nothing was changed, and --accept will not save this."
    if evaluation.error_count:
        reply_count = format_count(evaluation.error_count, "reply", "replies")
        return f"Nothing was changed, as {reply_count} ended in an error; run it again."
    return "Nothing was changed yet; run the same command with --accept to save the change."
