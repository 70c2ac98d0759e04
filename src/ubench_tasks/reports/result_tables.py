"""The results of one run as report blocks: metrics, gates, notes and failing cases."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from ubench_tasks.formatting import format_count
from ubench_tasks.records import GateResult, Result, Run, Usage
from ubench_tasks.reports.breakdowns import (
    build_confusion_table,
    build_field_table,
    build_label_table,
    build_tag_table,
    iter_distribution_tables,
)
from ubench_tasks.reports.case_tables import build_case_table
from ubench_tasks.reports.document import (
    Block,
    Cell,
    Line,
    Span,
    Table,
    format_interval,
    format_value,
    make_bar,
    make_heading,
    make_id_links,
    make_line,
    make_verdict_span,
    truncate_text,
)
from ubench_tasks.reports.urls import build_case_url, build_url

MAX_DETAILED_BENCHMARKS = 3
_MAX_LISTED_IDS = 20
_MAX_JURY_DISAGREEMENTS = 5


def iter_run_blocks(run: Run, max_failures: int, show_details: bool) -> Iterator[Block]:
    """Yield the tables of each benchmark in `run`, then an overview and the run's verdict.

    Each benchmark lists up to `max_failures` failing cases. Of more than three benchmarks, only the
    first three that did not pass or have notes get their tables, unless `show_details`. A single
    benchmark gets no overview.
    """
    detailed_results = run.results
    if len(run.results) > MAX_DETAILED_BENCHMARKS and not show_details:
        notable_results = [
            result for result in run.results if result.verdict != "pass" or result.notes
        ]
        detailed_results = notable_results[:MAX_DETAILED_BENCHMARKS]
    for result in detailed_results:
        yield from iter_result_blocks(run.id, result, show_details=show_details)
        if max_failures and result.failure_count:
            failures = result.failures[:max_failures]
            header = f"failing case ({len(failures)} of {result.failure_count:,})"
            yield build_case_table(header, run.id, result.name, failures)
    if len(run.results) > 1:
        yield build_overview_table(run)
        if len(detailed_results) < len(run.results):
            yield make_line("Name a benchmark, or give --details, to see its tables.", "dim")
    yield from iter_footer_lines(run)


def iter_footer_lines(run: Run) -> Iterator[Line]:
    """Yield the skipped benchmarks of `run`, its token usage, and its overall verdict."""
    for benchmark_name, reason in run.skipped_benchmarks.items():
        yield make_line(f"{benchmark_name} was skipped: {reason}.", "warn")
    yield from iter_usage_lines(run.usage)
    verdict_counts = Counter(result.verdict for result in run.results)
    tally = ", ".join(f"{count} {name}" for name, count in sorted(verdict_counts.items()))
    summary = f" {tally} · {run.model} · {run.seconds or 0:.1f} s · run {run.id}"
    yield Line([make_verdict_span(run.verdict), Span(summary)])


def build_overview_table(run: Run) -> Table:
    """Return a table with the verdict, case counts and unmet gates of each benchmark in `run`.

    If any benchmark has checks without a gate, a further column lists them.
    """
    headers = ["benchmark", "verdict", "ran", "gates not met"]
    has_ungated_checks = any(result.ungated_checks for result in run.results)
    if has_ungated_checks:
        headers.append("not gated")
    rows: list[list[Cell]] = []
    for result in run.results:
        unmet_gates = (
            f"{gate.gate_name} ({gate.detail})" for gate in result.gates if gate.verdict != "pass"
        )
        row: list[Cell] = [
            Span(result.name, link=build_url("run", run.id, result.name)),
            make_verdict_span(result.verdict),
            _format_case_counts(result),
            truncate_text("; ".join(unmet_gates)),
        ]
        if has_ungated_checks:
            row.append(truncate_text(", ".join(result.ungated_checks)))
        rows.append(row)
    return Table(headers, rows)


def describe_ungated_checks(result: Result) -> str:
    """Return a phrase that names the checks of `result` without a gate, or "" if it has none."""
    return f"not gated: {', '.join(result.ungated_checks)}" if result.ungated_checks else ""


def iter_warning_lines(runs: Iterable[Run]) -> Iterator[Line]:
    """Yield a warning line for each distinct note of each of `runs`, and for its error count."""
    for run in runs:
        notes = [note for result in run.results for note in result.notes]
        if run.error_count:
            notes.append(f"{run.error_count:,} in error; see `ubench show {run.id}`")
        for note in dict.fromkeys(notes):
            yield make_line(f"{run.model}: {note}.", "warn")


def iter_usage_lines(usage_by_model: Mapping[str, Usage]) -> Iterator[Line]:
    """Yield a line with the calls, tokens and cost of each model in `usage_by_model`.

    A model with neither prompt tokens nor a cost is omitted.
    """
    for model_name, usage in usage_by_model.items():
        if not usage.prompt_tokens and usage.cost is None:
            continue
        call_count = format_count(usage.call_count, "call")
        reply_tokens = format_count(usage.completion_tokens, "reply token")
        text = f"{model_name}: {call_count}, {usage.prompt_tokens:,} prompt and {reply_tokens}"
        if usage.cost is not None:
            text += f", cost {usage.cost:.4g}"
        yield make_line(text, "dim")


def iter_note_lines(result: Result) -> Iterator[Line]:
    """Yield a report line "Note: MESSAGE." in the warning style for each of `result.notes`."""
    for note in result.notes:
        yield make_line(f"Note: {note}.", "warn")


def iter_result_blocks(run_id: str, result: Result, *, show_details: bool) -> Iterator[Block]:
    """Yield the report lines and tables of one benchmark's `result`: metrics, gates and warnings.

    Score distributions and the cases in which the correct label only narrowly leads follow, with
    links into the run `run_id`. The confusion matrix and the breakdowns by label, answer field and
    tag are included if a case failed, or if `show_details`.
    """
    build_link = partial(build_case_url, run_id, result.name)
    case_counts = Span(f" {_format_case_counts(result)}")
    yield make_heading(result.name, Span(" "), make_verdict_span(result.verdict), case_counts)
    yield _build_metric_table(result)
    for gate in result.gates:
        is_explained_by_table = gate.verdict == "pass" or (
            gate.is_plain_threshold and gate.verdict == "fail"
        )
        if gate.worse_ids or gate.better_ids or gate.flaky_ids or not is_explained_by_table:
            yield make_line(f"{gate.gate_name}: {truncate_text(gate.detail)}")
            yield from iter_baseline_change_lines(gate, build_link)
    yield from iter_note_lines(result)
    yield from _iter_judge_lines(result)
    if result.disagreements:
        yield _build_disagreement_table(result)
    yield from iter_distribution_tables(result)
    show_breakdowns = result.failure_count or show_details
    if result.confusion and show_breakdowns:
        yield build_confusion_table(run_id, result)
        if result.metrics_by_label:
            yield build_label_table(result.metrics_by_label, show_all=show_details)
    if len(result.metrics_by_field) > 1 and show_breakdowns:
        yield build_field_table(result)
    if result.low_margin_cases:
        id_links = make_id_links(list(result.low_margin_cases), _MAX_LISTED_IDS, build_link)
        yield Line([Span("low margin for the expected label: ", "warn"), *id_links])
    if len(result.tags) > 1 and show_breakdowns:
        yield build_tag_table(run_id, result, show_all=show_details)


def iter_baseline_change_lines(
    gate: GateResult, build_link: Callable[[str], str]
) -> Iterator[Line]:
    """Yield a line of up to 20 case ids for each kind of change since the baseline of `gate`.

    The kinds are worse, lost (passed and now fails), better, flaky and removed. An empty kind is
    omitted, as is lost if it equals worse. `build_link` returns the URL of a case id.
    """
    ids_by_change = {
        "worse": gate.worse_ids,
        "lost": gate.lost_ids if gate.lost_ids != gate.worse_ids else (),
        "better": gate.better_ids,
        "flaky": gate.flaky_ids,
        "removed": gate.removed_ids,
    }
    for change_kind, case_ids in ids_by_change.items():
        if case_ids:
            id_links = make_id_links(case_ids, _MAX_LISTED_IDS, build_link)
            yield Line([Span(f"{change_kind}: "), *id_links])


def build_metric_tables(result: Result) -> list[Table]:
    """Return a table of the metrics in `result`, and one of its score distributions if any.

    The list is empty if `result` has no metric.
    """
    if not result.metrics:
        return []
    return [_build_metric_table(result), *iter_distribution_tables(result)]


def format_selected_cases(result: Result) -> str:
    """Return how many cases `result` covers, such as "3 cases" or "1 of 3 cases"."""
    if result.is_partial:
        return f"{result.case_count:,} of {format_count(result.total_case_count, 'case')}"
    return format_count(result.case_count, "case")


def _format_case_counts(result: Result) -> str:
    """Return the counts in `result` as text, such as "3 cases, 6 replies, 1 in error".

    Replies, failed variants, and cached, errored and truncated replies appear only where they add
    information.
    """
    phrases = [format_selected_cases(result) + (" (partial)" if result.is_partial else "")]
    if result.reply_count > result.case_count:
        phrases.append(format_count(result.reply_count, "reply", "replies"))
    if result.invariance_failures:
        phrases.append(format_count(len(result.invariance_failures), "failed variant"))
    counts_by_state = {
        "cached": result.cached_count,
        "in error": result.error_count,
        "truncated at the token limit": result.truncated_count,
    }
    phrases += [f"{count:,} {state}" for state, count in counts_by_state.items() if count]
    return ", ".join(phrases)


def _build_metric_table(result: Result) -> Table:
    """Return a table with a row for each check in `result`.

    A row has the metric, its 95% interval, the case count, the score of always giving the most
    common answer, and the verdicts of the check's gates.
    """
    rows: list[list[Cell]] = []
    for check_name, metric in result.metrics.items():
        is_rate = result.checks[check_name].bounded
        majority_baseline = result.majority_baselines.get(check_name)
        rows.append(
            [
                check_name,
                format_value(is_rate, metric.value),
                make_bar(is_rate, metric.value, metric.low, metric.high),
                format_interval(is_rate, metric.low, metric.high),
                metric.case_count,
                "" if majority_baseline is None else format_value(is_rate, majority_baseline),
                _build_gate_cell(result, check_name),
            ]
        )
    return Table(["check", "result", "", "95% interval", "cases", "majority class", "gate"], rows)


def _build_gate_cell(result: Result, check_name: str) -> list[Span]:
    """Return a cell with the verdict and name of each gate on `check_name`, or "not gated"."""
    if check_name in result.ungated_checks:
        return [Span("not gated", "warn")]
    spans: list[Span] = []
    for gate in result.gates:
        if gate.check_name == check_name:
            if spans:
                spans.append(Span("\n"))
            spans += [make_verdict_span(gate.verdict), Span(f" {gate.gate_name}")]
    return spans


def _iter_judge_lines(result: Result) -> Iterator[Line]:
    """Yield a line for each check of `result` whose judge model needs a remark.

    It has the pass rate corrected for a calibrated judge's errors, or else a warning that the judge
    is untrusted or uncalibrated.
    """
    for check_name, check in result.checks.items():
        if metric := result.corrected_metrics.get(check_name):
            interval_text = format_interval(True, metric.low, metric.high)
            rate_text = f"{format_value(True, metric.value)} ({interval_text})"
            yield make_line(f"{check_name}, corrected for its judge's errors: {rate_text}")
        elif check.judge_status == "untrusted":
            yield make_line(f"{check_name}: its judge cannot be trusted", "warn")
        elif check.judge_status == "unmeasured":
            advice = "see `ubench calibrate`"
            yield make_line(f"{check_name}: its judge is uncalibrated; {advice}", "warn")


def _build_disagreement_table(result: Result) -> Table:
    """Return a table of up to five cases of `result` on which the judge models disagreed.

    Each row names the judges that voted for and against a pass.
    """
    rows = []
    for disagreement in result.disagreements[:_MAX_JURY_DISAGREEMENTS]:
        votes = disagreement.votes.items()
        judges_for = ", ".join(judge for judge, vote in votes if vote is True)
        judges_against = ", ".join(judge for judge, vote in votes if vote is False)
        rows.append([disagreement.case_id, disagreement.check_name, judges_for, judges_against])
    first_header = f"split jury ({len(rows)} of {len(result.disagreements):,})"
    return Table([first_header, "check", "for", "against"], rows)
