"""Splits a benchmark's training cases into a training set and a validation set."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark, build_answer_turn, format_example_answer
from ubench_tasks.checks.case_checks import CaseChecks
from ubench_tasks.curation.audit import get_answer_class
from ubench_tasks.curation.near_duplicates import NearDuplicateIndex
from ubench_tasks.data.flat_rows import build_datasets
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import write_json_lines
from ubench_tasks.formatting import format_count
from ubench_tasks.gates.threshold import ThresholdGate
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case, hash_json
from ubench_tasks.records.chat import to_openai_messages
from ubench_tasks.records.redaction import redact_data
from ubench_tasks.runner.plan import BenchmarkReferences

if TYPE_CHECKING:
    from datasets import DatasetDict

logger = logging.getLogger(__name__)

DEFAULT_VALIDATION_FRACTION = 0.2
MAX_VALIDATION_CASES = 200
_MIN_CLUSTERS = 5


@dataclass(frozen=True)
class Split:
    """The training cases of `benchmark`, divided into cases to train on and to validate on.

    A cluster is a case with its paraphrases, which share an `origin`. No cluster is on both sides.
    """

    benchmark: Benchmark
    training_clusters: list[list[Case]]
    """The cases to train on, grouped by origin, in a seeded order."""
    validation: Benchmark
    """The benchmark `NAME.validation`, whose cases are the held-out training cases."""
    excluded_cases: list[Case]
    """The training cases that would leak a test case."""

    @property
    def training_cases(self) -> list[Case]:
        """The cases to train on as a flat list, in which paraphrases of a case are adjacent."""
        return [case for cluster in self.training_clusters for case in cluster]


class DuplicateIndex:
    """An index of cases, to look up duplicates and near-duplicates with the same answer class."""

    def __init__(self, cases: Sequence[Case]) -> None:
        """Index `cases` by their normalized input text, and by their group of near-duplicates."""
        self._cases_by_text = {normalize_value(case.deduplication_text): case for case in cases}
        self._near_duplicates = NearDuplicateIndex()
        self._cases_by_group: dict[int, Case] = {}
        for case in cases:
            group_id = self._near_duplicates.find_group(
                case.deduplication_text, get_answer_class(case)
            )
            self._cases_by_group.setdefault(group_id, case)

    def find_duplicate(self, case: Case) -> Case | None:
        """Return an indexed case that duplicates `case`, or None.

        That is one with the same normalized input, or else one with a similar input and the same
        expected labels or normalized answer.
        """
        if exact_duplicate := self._cases_by_text.get(normalize_value(case.deduplication_text)):
            return exact_duplicate
        group_id = self._near_duplicates.find_group(
            case.deduplication_text, get_answer_class(case), add=False
        )
        return self._cases_by_group.get(group_id)


def index_test_cases(benchmarks: Iterable[Benchmark]) -> DuplicateIndex:
    """Return an index for finding duplicates of the test cases of all `benchmarks`."""
    return DuplicateIndex([case for benchmark in benchmarks for case in benchmark.cases])


def split_benchmarks(
    tuned_benchmarks: Sequence[Benchmark],
    regression_benchmarks: Sequence[Benchmark],
    seed: int,
    validation_fraction: float = DEFAULT_VALIDATION_FRACTION,
) -> list[Split]:
    """Divide the training cases of each of `tuned_benchmarks` into training and validation cases.

    About `validation_fraction` are held out, in an order that `seed` determines. A training case is
    excluded if it duplicates a validation case, or a test case of `tuned_benchmarks` or
    `regression_benchmarks`. Raise `UbenchError` if a benchmark has too few usable cases.
    """
    test_index = index_test_cases([*tuned_benchmarks, *regression_benchmarks])
    splits = []
    for benchmark in tuned_benchmarks:
        usable_cases, excluded_cases = _decontaminate_cases(benchmark, test_index)
        training_clusters, validation_cases = _hold_out_clusters(
            benchmark, usable_cases, seed, validation_fraction
        )
        validation = _build_validation_benchmark(benchmark, validation_cases)
        splits.append(Split(benchmark, training_clusters, validation, excluded_cases))
    validation_index = index_test_cases(split.validation for split in splits)
    return [_drop_validation_duplicates(split, validation_index) for split in splits]


def _drop_validation_duplicates(split: Split, validation_index: DuplicateIndex) -> Split:
    """Return a copy of `split` without the training cases that duplicate a validation case.

    `validation_index` has the validation cases to compare with. Raise `UbenchError` if no training
    case remains.
    """
    training_clusters = []
    for cluster in split.training_clusters:
        unique_cases = [case for case in cluster if not validation_index.find_duplicate(case)]
        if unique_cases:
            training_clusters.append(unique_cases)
    if not training_clusters:
        message = "every training case is a near-duplicate of a validation case"
        raise UbenchError(message, split.benchmark.train_file)
    return replace(split, training_clusters=training_clusters)


def _decontaminate_cases(
    benchmark: Benchmark, test_index: DuplicateIndex
) -> tuple[list[Case], list[Case]]:
    """Return the usable training cases of `benchmark`, and those excluded for leaking a test case.

    A case is excluded, with a logged warning, if it or a paraphrase of it duplicates a test case in
    `test_index` or is derived from one. Multi-turn conversations and copies of the few-shot
    examples are in neither list.
    """
    cases = _load_training_cases(benchmark)
    leaked_cases = find_leaked_cases(benchmark, cases, test_index)
    excluded_cases = [case for case in cases if case.cluster in leaked_cases]
    if excluded_cases:
        logger.warning(
            "%s: excluded %d of %s for sharing text or an origin with a test case, the first at "
            "%s (similar to %s); `ubench audit` lists the overlap",
            benchmark.name,
            len(excluded_cases),
            format_count(len(cases), "training case"),
            excluded_cases[0].source_location,
            leaked_cases[excluded_cases[0].cluster].source_location,
        )
    example_texts = {normalize_value(example.deduplication_text) for example in benchmark.examples}
    usable_cases = [
        case
        for case in cases
        if case.cluster not in leaked_cases
        and not case.is_conversation
        and normalize_value(case.deduplication_text) not in example_texts
    ]
    return usable_cases, excluded_cases


def _load_training_cases(benchmark: Benchmark) -> Sequence[Case]:
    """Return the cases of the `train` split of `benchmark`.

    Raise `UbenchError` if it has no such split, or if a case has no answer to train on.
    """
    if not benchmark.train_file:
        message = (
            f"{benchmark.name} has no training cases; name a file as `train` under `data`; "
            "`ubench synth` can write one"
        )
        raise UbenchError(message, benchmark.path)
    cases = benchmark.load_split("train")
    for case in cases:
        if case.answer is None or (case.expected_calls == () and not format_example_answer(case)):
            message = (
                "a training case needs an `answer`; if that expects no tool call, it needs the "
                "reply text as `content`"
            )
            raise UbenchError(message, case.source_location)
    return cases


def find_leaked_cases(
    benchmark: Benchmark, training_cases: Sequence[Case], test_index: DuplicateIndex
) -> dict[str, Case]:
    """Map the id of each cluster of `training_cases` that overlaps a test case to that test case.

    A cluster is a case with its paraphrases, which share an `origin` field. It overlaps if a member
    has a duplicate in `test_index`, or if its `origin` is the `origin` or the id of a test case of
    `benchmark`.
    """
    test_cases_by_origin = {case.origin: case for case in benchmark.cases if case.origin}
    test_cases_by_id = {case.id: case for case in benchmark.cases}
    training_ids = {case.id for case in training_cases}
    leaked_cases: dict[str, Case] = {}
    for case in training_cases:
        leaked_case = test_index.find_duplicate(case) or test_cases_by_origin.get(case.cluster)
        # A paraphrase has the id of the case that it was made from as its origin.
        if not leaked_case and case.origin not in training_ids:
            leaked_case = test_cases_by_id.get(case.origin)
        if leaked_case:
            leaked_cases.setdefault(case.cluster, leaked_case)
    return leaked_cases


def _hold_out_clusters(
    benchmark: Benchmark, cases: Sequence[Case], seed: int, validation_fraction: float
) -> tuple[list[list[Case]], list[Case]]:
    """Return the training clusters of `cases`, and the validation cases that are held out.

    A cluster is a case with its paraphrases. Entire clusters are held out, in an order that `seed`
    determines, until they make up `validation_fraction` or 200 cases. Raise `UbenchError`, naming
    the file of `benchmark`, if there are fewer than five clusters.
    """
    cases_by_cluster = defaultdict(list)
    for case in cases:
        cases_by_cluster[case.cluster].append(case)
    if len(cases_by_cluster) < _MIN_CLUSTERS:
        message = (
            f"tuning needs single-turn training cases of at least {_MIN_CLUSTERS} origins, "
            f"got {len(cases_by_cluster)}"
        )
        raise UbenchError(message, benchmark.train_file)
    # The order is by hash, so that adding cases moves few of the others between the two sets.
    cluster_ids = sorted(cases_by_cluster, key=lambda cluster_id: hash_json([seed, cluster_id]))
    training_clusters = [cases_by_cluster[cluster_id] for cluster_id in cluster_ids]
    validation_size = min(validation_fraction * len(cases), MAX_VALIDATION_CASES)
    validation_cases: list[Case] = []
    while len(validation_cases) < validation_size and len(training_clusters) > 1:
        validation_cases += training_clusters.pop()
    return training_clusters, validation_cases


def _build_validation_benchmark(benchmark: Benchmark, cases: Sequence[Case]) -> Benchmark:
    """Return a copy of `benchmark` called `NAME.validation`, whose test cases are `cases`.

    It has no per-case checks, and only the gates that are thresholds on the remaining checks. Raise
    `UbenchError` if none of those scores from 0 to 1, or if a case is invalid for one.
    """
    checks = tuple(check for check in benchmark.checks if not isinstance(check, CaseChecks))
    if not any(check.bounded for check in checks):
        message = "tuning needs a check with scores from 0 to 1 under `checks`"
        raise UbenchError(message, benchmark.path)
    for case in cases:
        for check in checks:
            check.validate_case(case)
    gates = [
        gate for gate in benchmark.gates if isinstance(gate, ThresholdGate) and gate.check in checks
    ]
    return replace(
        benchmark,
        name=f"{benchmark.name}.validation",
        level="unit",
        cases=tuple(cases),
        blocked_cases=(),
        checks=checks,
        gates=tuple(gates),
    )


def load_splits(benchmarks: BenchmarkReferences) -> DatasetDict:
    """Return a `DatasetDict` of disjoint `train`, `validation` and `test` cases of `benchmarks`.

    `validation` is about 20% of each benchmark's training cases, at most 200: those that
    `UbenchCallback` evaluates for the same `benchmarks`. Training cases that duplicate a test or
    validation case are dropped. Raise `UbenchError` if a benchmark has too few training cases.
    """
    splits = split_benchmarks(discovery.find_benchmarks(benchmarks), [], seed=0)
    cases_by_split = {
        "train": [case for split in splits for case in split.training_cases],
        "validation": [case for split in splits for case in split.validation.cases],
        "test": [case for split in splits for case in split.benchmark.cases],
    }
    return build_datasets(cases_by_split)


def write_chat_splits(split: Split, output_directory: Path) -> None:
    """Write `split` as `train.jsonl` and `validation.jsonl` in `output_directory`.

    The format is TRL's conversational prompt-completion format, whose loss covers only the answers.
    Secrets are redacted.
    """
    cases_by_split = {"train": split.training_cases, "validation": split.validation.cases}
    for split_name, cases in cases_by_split.items():
        chat_rows = (redact_data(_build_chat_row(split.benchmark, case)) for case in cases)
        write_json_lines(output_directory / f"{split_name}.jsonl", chat_rows)


def _build_chat_row(benchmark: Benchmark, case: Case) -> dict[str, object]:
    """Return the `prompt` and `completion` messages and any `tools` of `case` in `benchmark`."""
    chat_row: dict[str, object] = {
        "prompt": to_openai_messages(benchmark.build_messages(case), for_template=True),
        "completion": to_openai_messages(build_answer_turn(case), for_template=True),
    }
    if tools_json := benchmark.get_case_tools(case):
        chat_row["tools"] = json.loads(tools_json)
    return chat_row
