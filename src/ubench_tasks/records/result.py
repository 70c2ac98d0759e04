"""A run and its results. They are equal whether fresh or loaded from the history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

from ubench_tasks.json_keys import NOT_SERIALIZED, JsonKey
from ubench_tasks.records.message import Usage
from ubench_tasks.records.score import Attempt, Scale
from ubench_tasks.records.values import Verdict
from ubench_tasks.stats.distributions import Distribution

type RunStatus = Literal["finished", "running", "interrupted"]
type _JudgeStatus = Literal["measured", "unmeasured", "untrusted"]
type _MetricsByName = Mapping[str, Metric]
type _AttemptIndices = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Metric:
    """A check's aggregate `value`, with its 95% interval. Errors count against a rate."""

    value: Annotated[float | None, JsonKey("value")]
    low: Annotated[float | None, JsonKey("low")]
    high: Annotated[float | None, JsonKey("high")]
    case_count: Annotated[int, JsonKey("cases")]
    error_count: Annotated[int, JsonKey("errors")]


@dataclass(frozen=True)
class CheckInfo(Scale):
    """The properties of a check that a result stores."""

    judge_status: Annotated[_JudgeStatus | None, JsonKey("judge")] = None
    """Whether its judge is calibrated ("measured"), uncalibrated or untrusted; None without one."""
    untrusted_reason: Annotated[str, JsonKey("doubt")] = ""
    definition_hash: Annotated[str, JsonKey("definition")] = ""
    """A hash of the check and its judges. Scores are compared only if it is equal."""
    is_main: Annotated[bool, JsonKey("main")] = False
    """Whether the benchmark is ranked by this check."""
    is_mean: Annotated[bool, JsonKey("is_mean")] = True
    """Whether its metric is the mean of its scores, which macro-F1 is not."""
    direction: Annotated[int | None, JsonKey("direction")] = None
    """1 if a higher score is better, -1 if a lower one is, 0 if neither is. None in old runs."""
    is_timed: Annotated[bool | None, JsonKey("timed")] = None
    """Whether its scores are wall-clock times. None in old runs."""


@dataclass(frozen=True)
class GateResult:
    """The verdict of one gate, with the cases that explain it."""

    gate_name: Annotated[str, JsonKey("gate")]
    check_name: Annotated[str, JsonKey("check")]
    verdict: Annotated[Verdict, JsonKey("verdict")]
    detail: Annotated[str, JsonKey("detail")]
    is_plain_threshold: Annotated[bool, JsonKey("on_the_mean")] = False
    """Whether the gate only compares the check's overall metric with `min` or `max`."""
    worse_ids: Annotated[Sequence[str], JsonKey("worse")] = ()
    """The cases that scored worse than in the baseline."""
    better_ids: Annotated[Sequence[str], JsonKey("better")] = ()
    """The cases that scored better than in the baseline."""
    removed_ids: Annotated[Sequence[str], JsonKey("removed")] = ()
    """The cases that are in the baseline, but no longer in the benchmark."""
    has_regressed: Annotated[bool, JsonKey("has_fallen")] = False
    """Whether the scores dropped against the baseline by more than noise is known to explain."""
    metric: Annotated[Metric | None, JsonKey("metric")] = None
    """Unless the gate passed: the metric over the attempts to which it applies."""
    failure_count: Annotated[int, JsonKey("at_fault")] = 0
    """The number of attempts that count against the gate."""
    worst_attempt_indices: Annotated[Sequence[int], JsonKey("worst")] = ()
    """The worst few of those attempts, as indices into `Result.attempts`."""
    lost_ids: Annotated[Sequence[str], JsonKey("lost")] = ()
    """The cases that passed in the baseline and now fail."""
    flaky_ids: Annotated[Sequence[str], JsonKey("flaky")] = ()
    """The cases that pass only in some trials."""


@dataclass(frozen=True)
class JuryDisagreement:
    """A case on which the judges of one check gave different `votes`."""

    case_id: Annotated[str, JsonKey("id")]
    check_name: Annotated[str, JsonKey("check")]
    votes: Annotated[Mapping[str, bool], JsonKey("votes")]


@dataclass(frozen=True)
class ModelVersion:
    """The identity of the model that produced a result's replies."""

    name: Annotated[str, JsonKey("name")]
    version: Annotated[str, JsonKey("version")]
    """A hash of the endpoint, settings and files, which distinguishes models on a leaderboard."""
    settings: Annotated[Mapping[str, object], JsonKey("settings")]
    endpoint: Annotated[str, JsonKey("place")] = ""
    file_hashes: Annotated[Mapping[str, str], JsonKey("files")] = field(default_factory=dict)
    key: Annotated[str, JsonKey("key")] = ""
    """A hash of everything that affects the replies, which a resumed run must match."""


@dataclass(frozen=True)
class ResultSetup:
    """How the replies of a result were generated."""

    benchmark_file: Annotated[str, JsonKey("file")]
    """The benchmark's path relative to the project root, or the name of a built-in benchmark."""
    model: Annotated[ModelVersion, JsonKey("model")]
    prompt: Annotated[Mapping[str, Any] | None, JsonKey("prompt")]
    """None if only the question was sent."""
    prompt_name: Annotated[str, JsonKey("prompt_name")]
    calls_per_second: Annotated[float | None, JsonKey("speed")]
    created_at: Annotated[float, JsonKey("made")]
    """When the replies were generated, as a Unix timestamp."""
    sent_case_fields: Annotated[bool, JsonKey("sent_fields")] = False
    """Whether the target also received the other fields of each case."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of one benchmark in a run. Mappings are by check name unless stated otherwise."""

    name: Annotated[str, NOT_SERIALIZED]
    model: Annotated[str, JsonKey("model")]
    verdict: Annotated[Verdict, JsonKey("verdict")]
    case_count: Annotated[int, JsonKey("cases")]
    """The number of cases that ran, excluding repeats and variants."""
    total_case_count: Annotated[int, JsonKey("all_cases")]
    reply_count: Annotated[int, JsonKey("replies")]
    failure_count: Annotated[int, JsonKey("failures")]
    error_count: Annotated[int, JsonKey("errors")]
    cached_count: Annotated[int, JsonKey("cached")]
    truncated_count: Annotated[int, JsonKey("cut_off")]
    is_partial: Annotated[bool, JsonKey("partial")]
    notes: Annotated[Sequence[str], JsonKey("notes")]
    """Caveats that do not change the verdict."""
    checks: Annotated[Mapping[str, CheckInfo], JsonKey("checks")]
    metrics: Annotated[Mapping[str, Metric], JsonKey("metrics")]
    gates: Annotated[Sequence[GateResult], JsonKey("gates")]
    skipped_gates: Annotated[Sequence[str], JsonKey("gates_left_out")]
    distributions: Annotated[Mapping[str, Distribution], JsonKey("distributions")]
    corrected_metrics: Annotated[_MetricsByName, JsonKey("corrected")]
    """Pass rates, corrected for the errors of a calibrated judge."""
    disagreements: Annotated[Sequence[JuryDisagreement], JsonKey("disagreements")]
    invariance_failures: Annotated[Sequence[str], JsonKey("flips")]
    """The ids of the perturbed variants that failed."""
    majority_baselines: Annotated[Mapping[str, float], JsonKey("constant_baselines")]
    """The best rate that a constant answer reaches."""
    tags: Annotated[Mapping[str, _MetricsByName], JsonKey("tags")]
    """The metrics over the cases of each tag, by tag and then by check name."""
    case_counts_by_tag: Annotated[Mapping[str, int], JsonKey("tag_cases")]
    confusion: Annotated[Mapping[str, Mapping[str, int]], JsonKey("confusion")]
    """The confusion matrix: counts by expected label, and then by predicted label."""
    metrics_by_label: Annotated[Mapping[str, _MetricsByName], JsonKey("labels")]
    """The `precision` and `recall` of each expected label."""
    metrics_by_field: Annotated[_MetricsByName, JsonKey("fields")]
    """The accuracy on each field of the expected answers."""
    low_margin_cases: Annotated[Mapping[str, float], JsonKey("fragile")]
    """By case id: the margin of each case in which the correct label only just leads."""
    attempts: Annotated[Sequence[Attempt], NOT_SERIALIZED] = field(repr=False)
    gate_failure_indices: Annotated[_AttemptIndices, JsonKey("against_gates")] = field(
        default_factory=dict, repr=False
    )
    """The indices of the `attempts` that count against a gate that did not pass."""
    confusion_indices: Annotated[Mapping[str, _AttemptIndices], JsonKey("confused")] = field(
        default_factory=dict, repr=False
    )
    """The indices of the `attempts` in each cell of `confusion`."""
    setup: Annotated[ResultSetup | None, JsonKey("setup")] = None
    """None unless the run is recorded."""
    ungated_checks: Annotated[Sequence[str], JsonKey("ungated_checks")] = ()
    """The checks that no gate names. It is derived from the other fields, also in old runs."""

    def __post_init__(self) -> None:
        """Set `ungated_checks` to the checks that no gate, whether run or skipped, names."""
        gated_checks = {gate.check_name for gate in self.gates}
        gated_checks.update(gate_name.partition(" ")[0] for gate_name in self.skipped_gates)
        ungated_checks = [
            check_name for check_name in self.checks if check_name not in gated_checks
        ]
        object.__setattr__(self, "ungated_checks", ungated_checks)

    @cached_property
    def failures(self) -> list[Attempt]:
        """The attempts that failed a check or had an error, with the most failed checks first."""
        failed_attempts = (attempt for attempt in self.attempts if attempt.failed_checks)
        return sorted(failed_attempts, key=lambda attempt: -len(attempt.failed_checks))


@dataclass(frozen=True)
class RunArguments:
    """The arguments that started a run, for `resume` and `restart`."""

    benchmarks: Annotated[Sequence[str], JsonKey("benchmarks")]
    directory: Annotated[str, JsonKey("folder")]
    """The working directory, relative to the project root."""
    keywords: Annotated[Mapping[str, Any], JsonKey("keywords")]
    unserializable: Annotated[Sequence[str], JsonKey("lacking")]
    """The keywords whose values could not be stored, such as a function."""


@dataclass(frozen=True)
class Provenance:
    """The git commit, library versions and arguments of a run, and the source of its replies."""

    commit: Annotated[str | None, JsonKey("commit")] = None
    versions: Annotated[Mapping[str, str], JsonKey("versions")] = field(default_factory=dict)
    arguments: Annotated[RunArguments | None, JsonKey("arguments")] = None
    rescored_from: Annotated[str, JsonKey("rescored")] = ""
    """The id of the run whose replies were scored again."""
    imported_from: Annotated[str, JsonKey("imported")] = ""
    """The file from which the replies were imported."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """The results of one or more benchmarks. `run["name"]` returns one of them."""

    id: str
    model: str
    benchmarks: Sequence[str]
    started_at: float
    """A Unix timestamp."""
    total_reply_count: int
    completed_reply_count: int = 0
    status: RunStatus = "running"
    verdict: Verdict = "inconclusive"
    seconds: float | None = None
    results: Sequence[Result] = field(default=(), repr=False)
    usage: Mapping[str, Usage] = field(default_factory=dict)
    """By target name."""
    skipped_benchmarks: Mapping[str, str] = field(default_factory=dict)
    """The reason why each requested benchmark did not run, by name."""
    updated_baselines: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The baseline files that the run wrote, each with the ids of the cases that got worse."""
    provenance: Provenance = field(default_factory=Provenance)
    error: str | None = None
    """The error that interrupted the run, if it is known."""

    @property
    def error_count(self) -> int:
        """The number of errors in all results."""
        return sum(result.error_count for result in self.results)

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass". It is False for a run without a gate that can fail."""
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        """Return whether the run passed, so that `assert run(...)` works."""
        return self.passed

    def __getitem__(self, benchmark_name: str) -> Result:
        """Return the result of `benchmark_name`; raise `KeyError` if the run has none."""
        return {result.name: result for result in self.results}[benchmark_name]
