"""Audits a set of cases for duplicates, conflicts, leakage, imbalance and saturation."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import product
from math import exp, lgamma
from pathlib import Path
from typing import Annotated

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks.labels import MAX_LABEL_LENGTH, get_expected_labels
from ubench_tasks.curation.mutation import MutationReport, run_mutation_test
from ubench_tasks.curation.near_duplicates import NearDuplicateIndex
from ubench_tasks.curation.recipe import Recipe, find_inconsistent_slots, infer_slots, load_recipe
from ubench_tasks.data.duplicates import build_answer_key, group_by_question
from ubench_tasks.data.loader import parse_rows
from ubench_tasks.data.readers import read_rows
from ubench_tasks.files.project import is_benchmark_file
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case

_MAX_MAJORITY_FRACTION = 0.7
_CURVE_POINT_COUNT = 10
_LONE_CAPITAL = re.compile(r"(?<=[a-z] )[B-HJ-Z]\b(?![-'])")
_MIN_LONE_CAPITAL_COUNT = 3
_LONE_CAPITAL_CASE_DIVISOR = 5

type _Findings = defaultdict[str, list[str]]


@dataclass(frozen=True)
class AuditReport:
    """The statistics and findings of one benchmark or case file."""

    case_count: Annotated[int, JsonKey("cases")]
    training_count: Annotated[int, JsonKey("shown")]
    """The number of few-shot examples and training cases, which are audited with the test cases."""
    distinct_count: Annotated[int, JsonKey("distinct")]
    near_distinct_count: Annotated[int, JsonKey("distinct_in_wording")]
    """The number of test cases when near duplicates count as one."""
    findings: Annotated[dict[str, list[str]], JsonKey("faults")]
    """The occurrences of each type of finding. The names of the types are JSON keys."""
    label_counts: Annotated[dict[str, int], JsonKey("labels")]
    grid_cell_count: Annotated[int, JsonKey("grid_cells")]
    empty_cells: Annotated[list[str], JsonKey("empty_cells")]
    rarefaction_curve: Annotated[list[tuple[int, float]], JsonKey("curve")]
    """Sample sizes, each with the expected number of distinct cases in a random sample."""
    novelty_probability: Annotated[float, JsonKey("chance_of_new")]
    """The Good-Turing estimate that one more case from the same source is new."""
    mutation_report: Annotated[MutationReport | None, JsonKey("mutations")] = None
    """None for a case file, which has no gates."""


def audit_subjects(subjects: Sequence[str]) -> dict[str, AuditReport]:
    """Return a data-quality report (duplicates, conflicts, balance) for each of `subjects`.

    A subject is a case file, keyed by its path, or a reference to benchmarks, keyed by their names.
    A benchmark's gates are also tested with deliberately wrong replies.
    """
    case_files = [
        subject
        for subject in subjects
        if Path(subject).is_file() and not is_benchmark_file(subject)
    ]
    reports = {file_name: _audit_case_file(Path(file_name)) for file_name in case_files}
    for benchmark in discovery.find_benchmarks(
        subject for subject in subjects if subject not in case_files
    ):
        reports[benchmark.name] = _audit_benchmark(benchmark)
    return reports


def _audit_case_file(path: Path) -> AuditReport:
    """Return the data-quality report (duplicates, conflicts, balance) on the case file `path`.

    Invalid rows are listed as findings. Raise `UbenchError` if no row is valid.
    """
    parsed_rows = parse_rows(read_rows(path))
    cases = parsed_rows.cases or parsed_rows.require_cases(path)
    return _audit_cases(cases, row_errors=parsed_rows.errors)


def _audit_benchmark(benchmark: Benchmark) -> AuditReport:
    """Return the data-quality report on the test, few-shot and training cases of `benchmark`.

    Questions are compared after rendering any template. The report includes a mutation test:
    whether the gates fail deliberately wrong replies.
    """
    test_cases = list(benchmark.cases)
    training_cases = list(benchmark.examples)
    if benchmark.train_file:
        training_cases += benchmark.load_split("train")
    if template := benchmark.template:  # cases may differ only in the template's variables
        test_cases = [replace(case, question=template.render_case(case)) for case in test_cases]
        training_cases = [
            replace(case, question=template.render_case(case)) for case in training_cases
        ]
    recipe = load_recipe(benchmark) if benchmark.recipe else None
    report = _audit_cases(test_cases, training_cases, recipe=recipe)
    mutation_report = run_mutation_test(benchmark)
    findings = report.findings | mutation_report.findings
    return replace(report, findings=findings, mutation_report=mutation_report)


def _audit_cases(
    test_cases: Sequence[Case],
    training_cases: Sequence[Case] = (),
    *,
    row_errors: Sequence[str] = (),
    recipe: Recipe | None = None,
) -> AuditReport:
    """Return the data-quality report on `test_cases` and `training_cases`.

    It covers duplicates, conflicting answers, train/test overlap, inconsistent placeholders, low
    ratings, label balance, and distinct cases by sample size. `row_errors` become a finding.
    `recipe`, the spec for synthetic cases, adds its scenario and style pairs that have no case.
    """
    all_cases = [*test_cases, *training_cases]
    test_object_ids = set(map(id, test_cases))
    findings: _Findings = defaultdict(list, {"broken rows": list(row_errors)})
    question_groups = group_by_question(all_cases)
    group_sizes = _find_duplicates(question_groups, test_object_ids, findings)
    slots = recipe.slots if recipe else infer_slots(all_cases)
    for case in all_cases:
        for slot_name in find_inconsistent_slots(case, slots):
            findings[f"{slot_name} disagrees with the question"].append(case.source_location)
        if str(case.fields.get("rating")) in ("1", "2", "3"):
            findings["rated 3 or lower"].append(case.source_location)
    findings.update(_find_stripped_placeholders(all_cases))
    label_counts = Counter(
        get_answer_class(case)[0] for case in test_cases if _has_class_label(case)
    )
    if label_counts:
        [(majority_label, majority_count)] = label_counts.most_common(1)
        if majority_count > _MAX_MAJORITY_FRACTION * len(test_cases):
            accuracy = majority_count / len(test_cases)
            findings["label balance"] = [f"always answering {majority_label} scores {accuracy:.0%}"]
    size_frequencies = Counter(size for size in group_sizes if size)
    return AuditReport(
        case_count=len(test_cases),
        training_count=len(training_cases),
        distinct_count=sum(id(group[0]) in test_object_ids for group in question_groups),
        near_distinct_count=size_frequencies.total(),
        findings={name: occurrences for name, occurrences in findings.items() if occurrences},
        label_counts=dict(label_counts.most_common()),
        grid_cell_count=len(recipe.scenarios) * len(recipe.styles) if recipe else 0,
        empty_cells=list(_iter_empty_cells(recipe, all_cases)) if recipe else [],
        rarefaction_curve=_compute_rarefaction_curve(size_frequencies, len(test_cases)),
        novelty_probability=size_frequencies[1] / max(len(test_cases), 1),
    )


def _find_duplicates(
    question_groups: Sequence[Sequence[Case]], test_object_ids: set[int], findings: _Findings
) -> list[int]:
    """Add the conflicts, duplicates and train/test overlaps in `question_groups` to `findings`.

    Each of `question_groups` has the cases with one identical question, and `test_object_ids` has
    the `id()` of each test case. Return the number of test cases in each group of near duplicates.
    """
    near_duplicates = NearDuplicateIndex()
    representatives: list[Case] = []
    group_sizes: list[int] = []

    def report_duplicate(finding_name: str | None, case: Case, original: Case) -> None:
        """Append the source locations of `case` and `original` to the audit's findings.

        The key is "overlap of training and test" if exactly one is a test case, and otherwise
        `finding_name`; if that is None, nothing is appended.
        """
        if (id(case) in test_object_ids) != (id(original) in test_object_ids):
            finding_name = "overlap of training and test"
        if finding_name:
            findings[finding_name].append(f"{case.source_location} and {original.source_location}")

    for first_case, *exact_duplicates in question_groups:
        for case in exact_duplicates:
            if build_answer_key(case) != build_answer_key(first_case):
                findings["conflicting answers"].append(
                    f"{case.source_location} against {first_case.source_location}"
                )
                break
        group_index = near_duplicates.find_group(
            first_case.deduplication_text, get_answer_class(first_case)
        )
        if group_index == len(representatives):
            representatives.append(first_case)
            group_sizes.append(0)
        else:
            original = representatives[group_index]
            # A paraphrase that names the original as its `origin` is intentional.
            is_declared = first_case.origin and first_case.origin == original.cluster
            report_duplicate(None if is_declared else "near duplicates", first_case, original)
        for case in exact_duplicates:
            report_duplicate("exact duplicates", case, first_case)
        group_sizes[group_index] += sum(
            id(case) in test_object_ids for case in (first_case, *exact_duplicates)
        )
    return group_sizes


def _has_class_label(case: Case) -> bool:
    """Return whether `case` has expected labels that are all short enough to be class names."""
    labels = get_expected_labels(case)
    return bool(labels) and all(len(label) <= MAX_LABEL_LENGTH for label in labels)


def get_answer_class(case: Case) -> tuple[str, ...]:
    """Return the expected labels of `case`, or else a tuple of only its normalized answer.

    Two cases count as near duplicates only if this is equal.
    """
    return tuple(get_expected_labels(case)) or (build_answer_key(case),)


def _find_stripped_placeholders(cases: Sequence[Case]) -> dict[str, list[str]]:
    """Find placeholders such as `_P_` that Markdown rendering reduced to a lone capital, `P`.

    Return a message for each such letter, mapped to the locations of its cases. The letter must
    occur in the questions of at least a fifth of `cases`, and of at least three. "A" and "I" are
    ignored.
    """
    locations_by_letter = defaultdict(list)
    for case in cases:
        for letter in set(_LONE_CAPITAL.findall(case.question)):
            locations_by_letter[letter].append(case.source_location)
    min_count = max(len(cases) / _LONE_CAPITAL_CASE_DIVISOR, _MIN_LONE_CAPITAL_COUNT)
    return {
        f"{letter} looks like _{letter}_ without its underscores": locations
        for letter, locations in locations_by_letter.items()
        if len(locations) >= min_count
    }


def _iter_empty_cells(recipe: Recipe, cases: Sequence[Case]) -> Iterator[str]:
    """Yield "scenario / style" for each such pair for which none of `cases` has both tags.

    `recipe`, the spec for synthetic cases, lists the scenarios and writing styles.
    """
    tag_lists = {case.tags for case in cases}
    tag_pairs = {pair for tags in tag_lists for pair in product(tags, repeat=2)}
    for scenario_name, style_name in product(recipe.scenarios, recipe.styles):
        if (normalize_value(scenario_name), normalize_value(style_name)) not in tag_pairs:
            yield f"{scenario_name} / {style_name}"


def _compute_rarefaction_curve(
    size_frequencies: Counter[int], case_count: int
) -> list[tuple[int, float]]:
    """Return up to 10 evenly spaced sample sizes, each with its expected number of distinct groups.

    Samples are drawn without replacement from `case_count` cases. `size_frequencies` maps a size to
    the number of near-duplicate groups that have it.
    """
    steps = range(1, _CURVE_POINT_COUNT + 1)
    sample_sizes = {case_count * step // _CURVE_POINT_COUNT for step in steps} - {0}
    curve = []
    for sample_size in sorted(sample_sizes):
        expected_group_count = sum(
            frequency * (1 - _compute_miss_probability(group_size, sample_size, case_count))
            for group_size, frequency in size_frequencies.items()
        )
        curve.append((sample_size, round(expected_group_count, 2)))
    return curve


def _compute_miss_probability(group_size: int, sample_size: int, case_count: int) -> float:
    """Return the probability that a sample has no case from a group of `group_size`.

    `sample_size` of the `case_count` cases are drawn without replacement.
    """
    outside_count = case_count - group_size
    if outside_count < sample_size:
        return 0.0
    return exp(
        lgamma(outside_count + 1)
        - lgamma(outside_count - sample_size + 1)
        - lgamma(case_count + 1)
        + lgamma(case_count - sample_size + 1)
    )
