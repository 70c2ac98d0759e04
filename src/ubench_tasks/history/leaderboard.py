"""Ranks models, prompts and checkpoints, on each benchmark and over several."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import fsum
from typing import Annotated, cast

import numpy as np

from ubench_tasks.history.reader import History, StoredMetric
from ubench_tasks.history.series import (
    EntryKey,
    MetricSeries,
    ScoreVector,
    get_entry_key,
    unpack_effective_scores,
)
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.records import combine_verdicts
from ubench_tasks.stats.intervals import average_rates
from ubench_tasks.stats.paired_tests import (
    ALPHA,
    compute_two_sided_p_value,
    count_cluster_changes,
    encode_clusters,
)

OVERALL_LEADERBOARD_NAME = "(overall)"
_MAX_INTERSECTED_SETS = 50
_PROMPT_HASH_LENGTH = 6

type _EntryMetrics = Sequence[StoredMetric]
"""The latest metric of one model and prompt on each benchmark of a leaderboard."""


@dataclass(frozen=True)
class LeaderboardEntry:
    """The row of one model and prompt on a leaderboard."""

    rank: Annotated[int, JsonKey("rank")]
    tied_with: Annotated[int | None, JsonKey("tied_with")]
    """A better rank from which the sign test cannot distinguish this one."""
    model: Annotated[str, JsonKey("model")]
    version: Annotated[str, JsonKey("version")]
    prompt: Annotated[str, JsonKey("prompt")]
    value: Annotated[float, JsonKey("value")]
    low: Annotated[float | None, JsonKey("low")]
    high: Annotated[float | None, JsonKey("high")]
    verdict: Annotated[str, JsonKey("verdict")]
    error_count: Annotated[int, JsonKey("errors")]
    calls_per_second: Annotated[float | None, JsonKey("calls_a_second")]
    cost_per_1000_cases: Annotated[float | None, JsonKey("cost_of_1000_cases")]
    run_id: Annotated[str, JsonKey("run_id")]


@dataclass(frozen=True)
class Leaderboard:
    """The ranking on one benchmark, or on the mean of several."""

    benchmark: Annotated[str, JsonKey("benchmark")]
    check_name: Annotated[str, JsonKey("check")]
    bounded: Annotated[bool, JsonKey("bounded")]
    higher_is_better: Annotated[bool, JsonKey("higher_is_better")]
    case_count: Annotated[int, JsonKey("cases")]
    entry_count: Annotated[int, JsonKey("entrants")]
    """The number of entries before `entries` was limited to the top ones."""
    entries: Annotated[list[LeaderboardEntry], JsonKey("standings")]
    exclusion_counts: Annotated[dict[str, int], JsonKey("left_out")]
    """The number of runs or entries that were not ranked, by reason."""


def build_leaderboards(
    history: History, all_series: Sequence[MetricSeries], limit: int | None, is_explicit: bool
) -> list[Leaderboard]:
    """Return the overall leaderboard, if there is one, and then one for each of `all_series`.

    Args:
        history: The source of the per-case scores.
        all_series: The metrics of each benchmark.
        limit: The maximum number of entries on each leaderboard, or None for all.
        is_explicit: Whether the user named the benchmarks. If so, all of them count overall.
    """
    leaderboards = []
    for series in all_series:
        latest_metrics = _select_latest_metrics(series.comparable_metrics, get_entry_key)
        exclusion_counts = {
            "partial runs": series.partial_count,
            "runs on other cases or checks": series.incomparable_count,
        }
        entries = [[metric] for metric in latest_metrics.values()]
        leaderboards.append(
            _build_leaderboard(history, series.benchmark, entries, limit, exclusion_counts)
        )
    overall_leaderboard = _build_overall_leaderboard(history, all_series, limit, is_explicit)
    return [overall_leaderboard, *leaderboards] if overall_leaderboard else leaderboards


def _build_overall_leaderboard(
    history: History, all_series: Sequence[MetricSeries], limit: int | None, is_explicit: bool
) -> Leaderboard | None:
    """Rank by the mean rate over `all_series`. Return None if fewer than two benchmarks count.

    With `is_explicit`, all benchmarks with a bounded metric count; otherwise only the largest set
    of them that entries share, without splits such as `NAME.validation`. An entry (a model and
    prompt) that is missing one is excluded. The best `limit` entries are listed.
    """
    rate_series = [
        series
        for series in all_series
        if series.comparable_metrics
        and series.comparable_metrics[-1].bounded
        # A name with a dot, such as `refill.validation`, is not a benchmark's test set.
        and (is_explicit or "." not in series.benchmark)
    ]
    metrics_by_entry: defaultdict[EntryKey, dict[str, StoredMetric]] = defaultdict(dict)
    for series in rate_series:
        latest_metrics = _select_latest_metrics(series.comparable_metrics, _get_overall_entry_key)
        for entry_key, metric in latest_metrics.items():
            metrics_by_entry[entry_key][series.benchmark] = metric
    if is_explicit:
        benchmark_names = frozenset(series.benchmark for series in rate_series)
    else:
        benchmark_names = _find_shared_benchmarks(list(map(frozenset, metrics_by_entry.values())))
    if len(benchmark_names) < 2:
        return None
    entries = [
        [metrics_by_benchmark[benchmark_name] for benchmark_name in sorted(benchmark_names)]
        for metrics_by_benchmark in metrics_by_entry.values()
        if benchmark_names <= metrics_by_benchmark.keys()
    ]
    excluded_count = len(metrics_by_entry) - len(entries)
    exclusion_counts = {"entrants that lack one of these benchmarks": excluded_count}
    return _build_leaderboard(history, OVERALL_LEADERBOARD_NAME, entries, limit, exclusion_counts)


def _get_overall_entry_key(metric: StoredMetric) -> EntryKey:
    """Return the model, model version and prompt name of `metric`, as a cross-benchmark key.

    Each benchmark has its own prompt, so the prompt's hash is not in the key.
    """
    return metric.model, metric.model_version, metric.prompt_name


def _select_latest_metrics(
    metrics: Sequence[StoredMetric], get_key: Callable[[StoredMetric], EntryKey]
) -> dict[EntryKey, StoredMetric]:
    """Return the last of `metrics` for each value of `get_key`, unless it has no value.

    A key whose last metric has no value is omitted. A metric without `calls_per_second`, as from
    cached replies, inherits that of the previous one with its key.
    """
    latest_metrics: dict[EntryKey, StoredMetric] = {}
    for metric in metrics:
        entry_key = get_key(metric)
        if metric.calls_per_second is None and entry_key in latest_metrics:
            metric = metric._replace(calls_per_second=latest_metrics[entry_key].calls_per_second)
        latest_metrics[entry_key] = metric
    return {key: metric for key, metric in latest_metrics.items() if metric.value is not None}


def _find_shared_benchmarks(benchmark_sets: Sequence[frozenset[str]]) -> frozenset[str]:
    """Return the largest intersection of two `benchmark_sets`, or else the largest set.

    An intersection counts only if it has at least two names. Only the 50 largest sets are compared.
    """
    largest_sets = sorted(benchmark_sets, key=len, reverse=True)[:_MAX_INTERSECTED_SETS]
    intersections = (set_a & set_b for set_a, set_b in combinations(largest_sets, 2))
    shared_sets = [intersection for intersection in intersections if len(intersection) > 1]
    return max(shared_sets or largest_sets, key=len, default=frozenset())


def _compute_entry_score(entry_metrics: _EntryMetrics) -> tuple[float, float | None, float | None]:
    """Return (score, low, high): a model's leaderboard score and its confidence interval.

    `entry_metrics` has the model's metric on each benchmark. Over several benchmarks the score is
    the mean rate, in which a lower-is-better rate counts as 1 minus the rate.
    """
    if len(entry_metrics) == 1:
        [metric] = entry_metrics
        return cast(float, metric.value), metric.low, metric.high
    rates = []
    for metric in entry_metrics:
        rate, low, high = cast(tuple[float, float, float], (metric.value, metric.low, metric.high))
        rates.append(
            (rate, low, high) if metric.higher_is_better else (1 - rate, 1 - high, 1 - low)
        )
    return average_rates(rates)


def _build_leaderboard(
    history: History,
    leaderboard_name: str,
    entries: Sequence[_EntryMetrics],
    limit: int | None,
    exclusion_counts: Mapping[str, int],
) -> Leaderboard:
    """Sort `entries` by score, and return the leaderboard of the best `limit` of them.

    Each entry is one model and prompt's metric on each benchmark. For an unbounded metric, entries
    with errors come last. The nonzero `exclusion_counts`, by reason, are stored with it.
    """
    exclusion_counts = {reason: count for reason, count in exclusion_counts.items() if count}
    if not entries:
        return Leaderboard(
            benchmark=leaderboard_name,
            check_name="",
            bounded=True,
            higher_is_better=True,
            case_count=0,
            entry_count=0,
            entries=[],
            exclusion_counts=exclusion_counts,
        )
    reference_metrics = entries[0]
    is_overall = len(reference_metrics) > 1
    higher_is_better = is_overall or reference_metrics[0].higher_is_better
    sorted_entries = sorted(
        entries, key=lambda metrics: _compute_entry_score(metrics)[0], reverse=higher_is_better
    )
    # An unbounded mean omits errors, which would otherwise cost an entry nothing.
    sorted_entries.sort(key=lambda metrics: metrics[0].error_count > 0 and not metrics[0].bounded)
    check_name = " and ".join(dict.fromkeys(metric.check_name for metric in reference_metrics))
    if is_overall:
        check_name += f", the mean of {', '.join(metric.benchmark for metric in reference_metrics)}"
    return Leaderboard(
        benchmark=leaderboard_name,
        check_name=check_name,
        bounded=reference_metrics[0].bounded,
        higher_is_better=higher_is_better,
        case_count=sum(metric.case_count for metric in reference_metrics),
        entry_count=len(entries),
        entries=_rank_entries(history, sorted_entries[:limit]),
        exclusion_counts=exclusion_counts,
    )


def _rank_entries(
    history: History, sorted_entries: Sequence[_EntryMetrics]
) -> list[LeaderboardEntry]:
    """Return a row for each of `sorted_entries`. Equal scores share a rank.

    A row's `tied_with` is a better rank from which a sign test on the per-case scores in `history`
    cannot distinguish it, or None.
    """
    tie_indices = _find_tie_indices(history, sorted_entries)
    rows: list[LeaderboardEntry] = []
    for entry_index, entry_metrics in enumerate(sorted_entries):
        has_same_score = rows and rows[-1].value == _compute_entry_score(entry_metrics)[0]
        rank = rows[-1].rank if has_same_score else entry_index + 1
        tie_index = tie_indices[entry_index]
        is_tied = tie_index < entry_index and rows[tie_index].rank < rank
        rows.append(_build_entry(entry_metrics, rank, rows[tie_index].rank if is_tied else None))
    return rows


def _build_entry(
    entry_metrics: _EntryMetrics, rank: int, tied_with: int | None
) -> LeaderboardEntry:
    """Aggregate `entry_metrics`, one for each benchmark, into the leaderboard row at `rank`.

    The row has the mean score, the worst verdict and the total errors. Throughput and cost are None
    unless every metric has them. `tied_with` is a better rank that is not significantly different.
    """
    value, low, high = _compute_entry_score(entry_metrics)
    latest_metric = max(entry_metrics, key=lambda metric: metric.created_at)
    prompt_label = latest_metric.prompt_name
    if not prompt_label and len(entry_metrics) == 1:
        prompt_label = latest_metric.prompt_hash[:_PROMPT_HASH_LENGTH]
    case_count = sum(metric.case_count for metric in entry_metrics)
    durations = [
        metric.case_count / metric.calls_per_second
        for metric in entry_metrics
        if metric.calls_per_second
    ]
    costs = [metric.cost for metric in entry_metrics if metric.cost is not None]
    has_all_durations = len(durations) == len(entry_metrics)
    has_all_costs = len(costs) == len(entry_metrics)
    return LeaderboardEntry(
        rank=rank,
        tied_with=tied_with,
        model=latest_metric.model,
        version=latest_metric.model_version,
        prompt=prompt_label,
        value=value,
        low=low,
        high=high,
        verdict=combine_verdicts(metric.verdict for metric in entry_metrics),
        error_count=sum(metric.error_count for metric in entry_metrics),
        calls_per_second=case_count / fsum(durations) if has_all_durations else None,
        cost_per_1000_cases=1000 * fsum(costs) / case_count if has_all_costs else None,
        run_id=latest_metric.run_id,
    )


def _find_tie_indices(history: History, sorted_entries: Sequence[_EntryMetrics]) -> list[int]:
    """For each leaderboard row in `sorted_entries`, return the index of the best row it ties with.

    Two rows are tied if a sign test on their per-case scores in `history` finds no significant
    difference. A row that ties with none above it gets its own index. Each search starts where the
    previous one ended, so the number of tests is linear in the number of rows.
    """
    score_vectors, clusters = _load_pooled_scores(history, sorted_entries)
    cluster_indices = np.array(encode_clusters(clusters))

    def is_tied(index_a: int, index_b: int) -> bool:
        """Return whether the entries at `index_a` and `index_b` do not differ significantly."""
        if index_a == index_b:
            return True
        gains = score_vectors[index_a] - score_vectors[index_b]
        return compute_two_sided_p_value(*count_cluster_changes(gains, cluster_indices)) >= ALPHA

    tie_indices = []
    tie_index = 0
    for entry_index in range(len(sorted_entries)):
        while tie_index > 0 and is_tied(tie_index - 1, entry_index):
            tie_index -= 1
        while not is_tied(tie_index, entry_index):
            tie_index += 1
        tie_indices.append(tie_index)
    return tie_indices


def _load_pooled_scores(
    history: History, entries: Sequence[_EntryMetrics]
) -> tuple[list[ScoreVector], list[str]]:
    """Return each entry's per-case scores over all benchmarks, and each case's cluster id.

    Each of `entries` has one model's metric on each benchmark. The scores are read from `history`,
    and negated where lower is better. A cluster is a group of correlated cases, such as
    paraphrases.
    """
    vectors_by_entry: list[list[ScoreVector]] = [[] for _ in entries]
    clusters: list[str] = []
    for benchmark_metrics in zip(*entries, strict=True):
        reference_metric = benchmark_metrics[0]
        scores_by_result = history.read_packed_scores(
            reference_metric.check_name, (metric.result_number for metric in benchmark_metrics)
        )
        sign = 1 if reference_metric.higher_is_better else -1
        for entry_vectors, metric in zip(vectors_by_entry, benchmark_metrics, strict=True):
            packed_scores = scores_by_result[metric.result_number]
            entry_vectors.append(sign * unpack_effective_scores(metric, packed_scores))
        cases = history.read_cases(reference_metric.result_number)
        clusters += [f"{reference_metric.benchmark} {cluster}" for cluster in cases.clusters]
    return [np.concatenate(entry_vectors) for entry_vectors in vectors_by_entry], clusters
