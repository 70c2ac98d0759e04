"""Reads a file or a dataset, and infers how its rows map to cases."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ubench_tasks.data.arrow import iter_arrow_rows
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.importers.column_inference import infer_column_roles
from ubench_tasks.data.importers.column_roles import ANSWER_PARTS_KEY, ColumnRoles
from ubench_tasks.data.importers.documents import SPLIT_KEY, DocumentResolver
from ubench_tasks.data.importers.row_conversion import RowConverter
from ubench_tasks.data.importers.row_formats import RowFormatConverter
from ubench_tasks.data.readers import read_rows
from ubench_tasks.data.tables import LocatedRow
from ubench_tasks.dependencies import require_full_install
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.download_errors import explain_download_errors
from ubench_tasks.records.case import UNANSWERABLE_KEY

type FrameworkReader = Callable[[str, str, str | None, str | None], Iterable[LocatedRow]]
"""Returns the rows for a framework, a task or card name, a split and an include path."""

_FRAMEWORKS = ("lm-eval", "lm_eval", "unitxt")
_MULTI_COLUMN_KEYS = ("question", "context", "skip")
_TEST_SPLITS = ("test", "validation", "valid", "val", "dev", "eval")
_TITLES_BY_KEY = {
    "answers": "answer (any one)",
    "list": "answer (a list)",
    ANSWER_PARTS_KEY: "answer",
}


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """The source of `ubench import` or `ubench init --from`, and the options that read it."""

    source: str
    """A file path, `hf:DATASET`, `lm-eval:TASK` or `unitxt:CARD`."""
    column_map: Sequence[tuple[str, str]] = ()
    """The `(case key, column)` pairs of `--map`."""
    conditions: Sequence[tuple[str, str]] = ()
    """The `(key, value)` pairs of `--where`."""
    pattern: str | None = None
    """The regular expression of `--matching`."""
    limit: int | None = None
    split: str | None = None
    dataset_config: str | None = None
    include_path: str | None = None


@dataclass
class ImportedSource:
    """The rows of a source under the keys of a case, and how they were derived."""

    rows: list[LocatedRow]
    roles: ColumnRoles
    notes: list[str]
    training_rows: list[LocatedRow] = field(default_factory=list)

    def iter_summary(self) -> Iterator[str]:
        """Yield lines that tell the user how the source's columns were interpreted.

        They give the columns that supply each case key, those that are stored but not sent to the
        model, those that are discarded, and then the import's notes.
        """
        columns_by_key = self.roles.columns_by_key
        for case_key, columns in columns_by_key.items():
            if case_key != "skip":
                yield f"{_TITLES_BY_KEY.get(case_key, case_key)}: from {', '.join(columns)}"
        ignored_columns = []
        for column, stored_name in self.roles.extra_field_names.items():
            if stored_name.strip().lower() == UNANSWERABLE_KEY:
                yield f"{UNANSWERABLE_KEY}: from {column}"
            elif stored_name == column:
                ignored_columns.append(column)
            else:
                ignored_columns.append(f"{column} (as {stored_name})")
        if ignored_columns:
            yield f"ignored, and not sent to the model: {', '.join(ignored_columns)}"
        if "skip" in columns_by_key:
            yield f"dropped: {', '.join(columns_by_key['skip'])}"
        yield from self.notes


def read_source(
    options: ImportOptions, read_framework_rows: FrameworkReader, *, for_scaffold: bool
) -> ImportedSource:
    """Read the file, `hf:` dataset, lm-eval task or Unitxt card that `options` names.

    Return its rows under the keys of a case, with the inferred column roles. `read_framework_rows`
    reads lm-eval and Unitxt. With `for_scaffold`, for `ubench init`, a file's training split is
    read too, and in a file or dataset an unreadable row or an unused column of prose raises
    `UbenchError`. So does an option that does not apply to the source.
    """
    resolver = ColumnResolver(_merge_column_map(options.column_map), strict=False)
    scheme, _, dataset_name = options.source.partition(":")
    if options.dataset_config and scheme != "hf":
        raise UbenchError(f"--config requires a dataset, as in hf:NAME, got {options.source}")
    if scheme in _FRAMEWORKS:
        rows = read_framework_rows(scheme, dataset_name, options.split, options.include_path)
        return _convert_rows(list(rows), resolver, options.source, for_scaffold=False)
    if options.include_path:
        message = f"--include-path requires lm-eval:TASK or unitxt:CARD, got {options.source}"
        raise UbenchError(message)
    if scheme != "hf":
        return _read_file(Path(options.source), resolver, options.split, for_scaffold)
    format_converter = RowFormatConverter(Path())
    plain_rows = format_converter.convert_rows(_iter_dataset_rows(options, resolver))
    source = _convert_rows(plain_rows, resolver, options.source, for_scaffold)
    source.notes += format_converter.iter_notes()
    return source


def _merge_column_map(column_map: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the `(case key, column)` pairs of `column_map` as a dict.

    The columns of a repeated `question`, `context` or `skip` are joined by commas. Raise
    `UbenchError` for any other repeated key.
    """
    mapping: dict[str, str] = {}
    for case_key, column in column_map:
        if case_key not in mapping:
            mapping[case_key] = column
        elif case_key in _MULTI_COLUMN_KEYS:
            mapping[case_key] += f",{column}"
        else:
            raise UbenchError(f"--map {case_key} is given twice")
    return mapping


def _iter_dataset_rows(options: ImportOptions, resolver: ColumnResolver) -> Iterator[LocatedRow]:
    """Yield each row of the Hugging Face dataset `hf:NAME` in `options`, with its location.

    The dataset can be on the hub or in a directory, and the default split is `test`. An invalid row
    is yielded as its error. Raise `UbenchError` if the dataset cannot be loaded.
    """
    require_full_install("datasets")
    from datasets import load_dataset

    dataset_name = options.source.removeprefix("hf:")
    with explain_download_errors("dataset", dataset_name):
        dataset = load_dataset(dataset_name, options.dataset_config, split=options.split or "test")
    yield from iter_arrow_rows(dataset, dataset.features.to_dict(), options.source, resolver)


def _read_file(
    path: Path, resolver: ColumnResolver, split: str | None, for_scaffold: bool
) -> ImportedSource:
    """Read the file at `path`, and convert its rows to case keys with `resolver`.

    Of several splits, `split` or else the test split is kept. With `for_scaffold`, for `ubench
    init`, the training split is kept too, and an invalid row raises `UbenchError`.
    """
    document_resolver = DocumentResolver(resolver.mapping, path=path)
    format_converter = RowFormatConverter(path)
    rows = format_converter.convert_rows(read_rows(path, document_resolver))
    row_splits = [row.pop(SPLIT_KEY, "") if isinstance(row, dict) else "" for row, _ in rows]
    source = _convert_rows(rows, resolver, str(path), for_scaffold)
    source.notes += [*document_resolver.notes, *format_converter.iter_notes()]
    split_names = list(dict.fromkeys(filter(None, row_splits)))
    if not split_names:
        if split:
            raise UbenchError("--split requires a dataset, or a file with several splits", path)
        return source

    test_split = _choose_split(split, split_names, path)
    training_split = "train" if for_scaffold and test_split != "train" else None
    rows_with_splits = list(zip(source.rows, row_splits, strict=True))
    source.rows = [row for row, row_split in rows_with_splits if row_split in (test_split, "")]
    source.training_rows = [
        row for row, row_split in rows_with_splits if row_split == training_split
    ]
    split_note = f"the cases are the split {test_split}"
    skipped_splits = [name for name in split_names if name not in (test_split, training_split)]
    if skipped_splits:
        split_note += f"; skipped: {', '.join(skipped_splits)}"
    source.notes.append(split_note)
    return source


def _choose_split(requested_split: str | None, split_names: Sequence[str], path: Path) -> str:
    """Return `requested_split`, or else the test or validation split among `split_names`.

    Raise `UbenchError` for the file at `path` if there is no such split.
    """
    if requested_split:
        if requested_split not in split_names:
            raise UbenchError(format_unknown_choice("split", requested_split, split_names), path)
        return requested_split
    for split_name in _TEST_SPLITS:
        if split_name in split_names:
            return split_name
    split_options = " or ".join(f"--split {split_name}" for split_name in split_names)
    raise UbenchError(f"the file has no test split; give {split_options}", path)


def _convert_rows(
    rows: Sequence[LocatedRow], resolver: ColumnResolver, source_name: str, for_scaffold: bool
) -> ImportedSource:
    """Infer which columns of `rows` are the question, answer and so on, and rename them to that.

    Return the converted rows, the column mapping, and notes that count replies with negative
    feedback and worked solutions. With `for_scaffold` (set by `ubench init`), an unreadable row or
    an unused column of prose raises `UbenchError`. Errors name `source_name`.
    """
    row_errors = [row for row, _ in rows if isinstance(row, UbenchError)]
    if for_scaffold and row_errors:
        raise row_errors[0]
    valid_rows = [row for row, _ in rows if isinstance(row, dict)]
    roles = infer_column_roles(valid_rows, resolver, source_name, reject_unused_text=for_scaffold)
    converter = RowConverter(roles)
    case_rows = [converter.convert_row(row, location) for row, location in rows]
    notes = []
    if rejected_count := converter.rejected_reply_count:
        notes.append(f"blocked, with no answer because the reply was rejected: {rejected_count:,}")
    if solution_count := converter.worked_solution_count:
        notes.append(f"worked solutions, whose final number is the answer: {solution_count:,}")
    return ImportedSource(case_rows, roles, notes)
