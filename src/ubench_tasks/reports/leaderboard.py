"""The leaderboard report, which ranks the models and prompts of recorded runs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ubench_tasks.formatting import format_count
from ubench_tasks.history.leaderboard import (
    OVERALL_LEADERBOARD_NAME,
    Leaderboard,
    LeaderboardEntry,
    build_leaderboards,
)
from ubench_tasks.history.reader import History
from ubench_tasks.history.series import load_series
from ubench_tasks.records.serialization import serialize
from ubench_tasks.reports.document import (
    Block,
    Cell,
    Report,
    Span,
    Table,
    format_interval,
    format_value,
    make_bar,
    make_heading,
    make_line,
    make_verdict_span,
    truncate_text,
)
from ubench_tasks.reports.urls import build_url

NO_RUNS_MESSAGE = "No complete run is recorded yet."
SHORT_HASH_LENGTH = 6
_TIE_LEGEND = "≈ 1: the paired test cannot distinguish this entry from that of rank 1."
_MIN_THROUGHPUT_WITHOUT_DECIMALS = 100


def build_leaderboard_report(
    history: History,
    benchmark_names: Sequence[str],
    check_name: str | None,
    max_entries: int | None,
    run_ids: Sequence[str] = (),
) -> Report:
    """Return a report that ranks the models and prompts in `history` on each benchmark.

    An empty `benchmark_names` selects all benchmarks. Each ranking is by `check_name`, or else by
    the benchmark's main check, and has up to `max_entries` rows. With `run_ids`, only those runs
    count.
    """
    series = load_series(history, benchmark_names, check_name, run_ids)
    leaderboards = build_leaderboards(history, series, max_entries, bool(benchmark_names))

    def iter_blocks() -> Iterator[Block]:
        """Yield each leaderboard, and a legend if there is a tie."""
        for leaderboard in leaderboards:
            yield from _iter_leaderboard_blocks(leaderboard)
        if not leaderboards:
            yield make_line(NO_RUNS_MESSAGE)
        if any(entry.tied_with for leaderboard in leaderboards for entry in leaderboard.entries):
            yield make_line(_TIE_LEGEND, "dim")

    def serialize_report() -> dict[str, object]:
        """Return the overall leaderboard and that of each benchmark as a JSON object."""
        json_by_benchmark = {
            leaderboard.benchmark: serialize(leaderboard) for leaderboard in leaderboards
        }
        return {
            "overall": json_by_benchmark.pop(OVERALL_LEADERBOARD_NAME, None),
            "benchmarks": json_by_benchmark,
        }

    def iter_rows() -> Iterator[dict[str, object]]:
        """Yield one CSV row for each entry of each leaderboard."""
        for leaderboard in leaderboards:
            shared_fields = {"benchmark": leaderboard.benchmark, "check": leaderboard.check_name}
            for entry in leaderboard.entries:
                yield shared_fields | serialize(entry)

    return Report("Leaderboard", iter_blocks, serialize_report, iter_rows)


def _iter_leaderboard_blocks(leaderboard: Leaderboard) -> Iterator[Block]:
    """Yield a heading, a table of the ranked models and prompts, and counts of unranked runs.

    The table is omitted if `leaderboard` has no entries, and the counts, which are by reason, if it
    excludes nothing.
    """
    entries = leaderboard.entries
    subtitle = " has nothing to rank"
    if entries:
        direction_note = "" if leaderboard.higher_is_better else ", lower is better"
        case_count = format_count(leaderboard.case_count, "case")
        subtitle = f" {truncate_text(leaderboard.check_name)}{direction_note}, over {case_count}"
    yield make_heading(leaderboard.benchmark.strip("()"), Span(subtitle))
    if entries:
        model_versions = {(entry.model, entry.version) for entry in entries}
        version_counts = Counter(model for model, _ in model_versions)
        rows = [
            _build_entry_row(leaderboard, entry, show_version=version_counts[entry.model] > 1)
            for entry in entries
        ]
        rank_header = "rank"
        if len(rows) != leaderboard.entry_count:
            rank_header = f"rank ({len(rows)} of {leaderboard.entry_count:,})"
        headers = [rank_header, "model", "prompt", "score", "", "95% interval", "gates"]
        yield Table([*headers, "calls/s", "cost of 1,000"], rows)
    if leaderboard.exclusion_counts:
        counts = (f"{reason} ({count:,})" for reason, count in leaderboard.exclusion_counts.items())
        yield make_line(f"Not ranked: {', '.join(counts)}.", "dim")


def _build_entry_row(
    leaderboard: Leaderboard, entry: LeaderboardEntry, *, show_version: bool
) -> list[Cell]:
    """Return the table row of `entry`, a model and prompt: rank, score, verdict, speed and cost.

    With `show_version`, the model's name is followed by the hash of its version.
    """
    rank_spans = [Span(str(entry.rank), "bold")]
    if entry.tied_with:
        rank_spans.append(Span(f" ≈ {entry.tied_with}", "dim"))
    model_spans = [Span(truncate_text(entry.model), "name", link=build_url("run", entry.run_id))]
    if show_version:
        model_spans.append(Span(f" {entry.version[:SHORT_HASH_LENGTH]}", "dim"))
    verdict_spans = [make_verdict_span(entry.verdict)]
    if entry.error_count:
        verdict_spans.append(Span(f" {entry.error_count:,} in error", "warn"))
    return [
        rank_spans,
        model_spans,
        Span(entry.prompt, "dim"),
        format_value(leaderboard.bounded, entry.value),
        make_bar(leaderboard.bounded, entry.value, entry.low, entry.high),
        format_interval(leaderboard.bounded, entry.low, entry.high),
        verdict_spans,
        _format_throughput(entry.calls_per_second),
        "" if entry.cost_per_1000_cases is None else f"{entry.cost_per_1000_cases:.3g}",
    ]


def _format_throughput(calls_per_second: float | None) -> str:
    """Format `calls_per_second`, with one decimal if it is small. Return "" for None."""
    if calls_per_second is None:
        return ""
    decimal_count = 0 if calls_per_second >= _MIN_THROUGHPUT_WITHOUT_DECIMALS else 1
    return f"{calls_per_second:,.{decimal_count}f}"
