"""Runs `ubench validate`: rates the cases of a file, and sorts them into valid and review files."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.config.run_config import ProgressCallback, RunConfig
from ubench_tasks.curation.rating import Rating, rate_cases
from ubench_tasks.curation.review import REVIEW_SUFFIX, ReviewQueue
from ubench_tasks.data.loader import read_cases
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import append_json_lines, write_json_lines
from ubench_tasks.judges.client import JudgeClient
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case
from ubench_tasks.records.serialization import serialize_case_row
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.pool import TargetPool

_DEFAULT_JUDGE = ""

type _CaseRows = list[dict[str, object]]


@dataclass(frozen=True)
class ValidationSummary:
    """The number of cases of one file with each rating, and with each outcome."""

    rating_counts: Counter[int | None]
    valid_count: int
    review_count: int
    moved_count: int
    previously_rejected_count: int


class Jury:
    """The teacher and any additional judges that rate the cases of one benchmark."""

    def __init__(self, benchmark: Benchmark, teacher: Target, judge_names: Sequence[str]) -> None:
        """Rate cases of `benchmark` with the model `teacher` and the models `judge_names`."""
        self._benchmark = benchmark
        self._target_pool = TargetPool(RunConfig(judge=teacher))
        self._judge_names = [_DEFAULT_JUDGE, *judge_names]

    def rate_cases(self, cases: Sequence[Case], progress: ProgressCallback | None) -> list[Rating]:
        """Have model judges rate the quality of `cases`, and return one median rating for each.

        A rating has a reason and a value from 1 to 5, or None if the case could not be rated. Model
        calls are reported to `progress`.
        """
        project_root = discovery.get_project_root(self._benchmark)
        judges = JudgeClient(self._target_pool, project_root, GenerationClient(progress=progress))
        return rate_cases(self._benchmark, cases, judges, self._judge_names)


def get_output_paths(case_path: Path) -> tuple[Path, Path]:
    """Return FILE.valid.jsonl and FILE.review.jsonl for the case file `case_path`.

    `ubench validate` writes accepted cases to the first, and those that need manual review to the
    second.
    """
    return case_path.with_suffix(".valid.jsonl"), case_path.with_suffix(REVIEW_SUFFIX)


def parse_move_options(move_options: Iterable[tuple[str, str]]) -> dict[str, Path]:
    """Return the destination of each normalized label in the `(label, file)` pairs of `--move`.

    Raise `UbenchError` for a file that does not end in `.jsonl`.
    """
    paths_by_label = {normalize_value(label): Path(file_name) for label, file_name in move_options}
    for destination_path in paths_by_label.values():
        if destination_path.suffix != ".jsonl":
            raise UbenchError(f"--move requires a .jsonl file, got {destination_path}")
    return paths_by_label


def sort_rated_cases(
    case_path: Path,
    cases: Sequence[Case],
    ratings: Sequence[Rating],
    *,
    min_rating: int,
    paths_by_label: Mapping[str, Path],
) -> ValidationSummary:
    """Split `cases` by their `ratings` into two files beside `case_path`, and return counts.

    Cases rated at least `min_rating` go to FILE.valid.jsonl, or are appended to the file that
    `paths_by_label` gives for their label. The rest go to FILE.review.jsonl, for manual review. An
    earlier manual decision overrides the rating, and a rejected case is omitted.
    """
    valid_path, review_path = get_output_paths(case_path)
    get_decision = ReviewQueue(review_path).build_decision_lookup()
    valid_rows: _CaseRows = []
    review_rows: _CaseRows = []
    moved_rows: dict[Path, _CaseRows] = {path: [] for path in paths_by_label.values()}
    previously_rejected_count = 0
    for case, rating in zip(cases, ratings, strict=True):
        row = serialize_case_row(case) | {"rating": rating.value, "reason": rating.reason}
        decision = get_decision(row)
        label = next(iter(get_expected_labels(case)), "")
        if decision == "valid":
            valid_rows.append(row | {"reviewed": True})
        elif decision is not None:
            previously_rejected_count += 1
        elif rating.value is None or rating.value < min_rating:
            review_rows.append(row)
        elif label in paths_by_label:
            moved_rows[paths_by_label[label]].append(row)
        else:
            valid_rows.append(row)
    write_json_lines(valid_path, valid_rows)
    write_json_lines(review_path, review_rows)
    for destination_path, rows in moved_rows.items():
        _append_new_rows(destination_path, rows)
    return ValidationSummary(
        rating_counts=Counter(rating.value for rating in ratings),
        valid_count=len(valid_rows),
        review_count=len(review_rows),
        moved_count=sum(map(len, moved_rows.values())),
        previously_rejected_count=previously_rejected_count,
    )


def _append_new_rows(path: Path, rows: _CaseRows) -> None:
    """Append to the case file at `path` the `rows` whose question and answer are not in it.

    A row whose id is in use there is written without an id.
    """
    existing_cases = read_cases(path) if path.exists() and path.stat().st_size else ()
    existing_contents = {repr((case.question, case.answer)) for case in existing_cases}
    existing_ids = {case.id for case in existing_cases}
    new_rows = (
        {key: value for key, value in row.items() if key != "id" or value not in existing_ids}
        for row in rows
        if repr((row["question"], row.get("answer"))) not in existing_contents
    )
    append_json_lines(path, new_rows)
