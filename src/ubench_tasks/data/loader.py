"""Validates rows and builds cases from them."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.readers import NOT_AN_OBJECT_MESSAGE, read_rows
from ubench_tasks.data.tables import LocatedRow
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.tool_definitions import normalize_tools
from ubench_tasks.files.validation import StrictModel, Text, TextList, ensure_list
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.normalization import normalize_key, normalize_value
from ubench_tasks.records import Case, as_text
from ubench_tasks.records.chat import parse_history
from ubench_tasks.records.content import reject_media_parts

_GENERATED_ID_LENGTH = 12
_INPUT_KEYS = ("context", "history", "tool_results")
_VALID_KEYS_RESEMBLING_INPUTS = (*_INPUT_KEYS, "contexts", "content", "tool results")
_KEYS_WITHOUT_TYPO_DETECTION = {"id", "source", "turns", "mission"}
_MIN_INPUT_TYPO_SIMILARITY = 0.85
_MIN_FIELD_TYPO_SIMILARITY = 0.8


class _CaseRow(StrictModel):
    """The keys of a row that become attributes of `Case`."""

    id: Text = ""
    question: Text
    answer: Any = None
    tags: TextList = Field(default_factory=list)
    origin: Text = ""
    category: Text = ""
    source: Text = ""
    turns: TextList = Field(default_factory=list)
    mission: int = Field(default=0, ge=0, le=100)
    filter: TextList = Field(default_factory=list)
    block: bool = Field(default=False, strict=False)
    checks: Annotated[list[Any], BeforeValidator(ensure_list)] = Field(default_factory=list)

    @field_validator("block", mode="before")
    @classmethod
    def _normalize_block(cls, block: object) -> object:
        """Strip a string `block`, and return False for a blank one; return others unchanged.

        `block` is the case's flag that excludes it from runs, before it is parsed as a boolean.
        """
        if isinstance(block, str):
            return block.strip() or False
        return block

    @field_validator("question", mode="before")
    @classmethod
    def _validate_question(cls, question: object) -> object:
        """Return `question`. Raise `ValueError` if it is blank or contains media."""
        if isinstance(question, str) and not question.strip():
            raise ValueError("must not be empty")
        reject_media_parts(question)
        return question


@dataclass
class ParsedRows:
    """A case for every valid row, including duplicates, and an error message for every other."""

    cases: list[Case] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def require_cases(self, path: Path) -> list[Case]:
        """Return `cases`. Raise `UbenchError` if a row was invalid or `path` had no rows."""
        if self.errors:
            raise UbenchError(self.errors[0])
        if not self.cases:
            raise UbenchError("the file contains no rows", path)
        return self.cases


def parse_rows(rows: Iterable[LocatedRow]) -> ParsedRows:
    """Build a case from each of `rows` independently, collecting errors instead of raising."""
    parsed_rows = ParsedRows()
    for row, location in rows:
        try:
            if isinstance(row, UbenchError):
                raise row
            parsed_rows.cases += build_cases([(row, location)])
        except UbenchError as error:
            parsed_rows.errors.append(str(error))
    return parsed_rows


def read_cases(
    path: Path, variables: Collection[str] = (), resolver: ColumnResolver | None = None
) -> tuple[Case, ...]:
    """Return every case in the file at `path`, in any supported format.

    `variables` are the names of the prompt template's variables, and `resolver` maps columns to
    case keys. Raise `UbenchError` for the first invalid row, or if there are no cases.
    """
    cases = build_cases(_iter_valid_rows(path, resolver), variables)
    if not cases:
        raise UbenchError("the file contains no cases", path)
    return cases


class _UnresolvedColumns(ColumnResolver):
    """A resolver that leaves each row with the column names of its file."""

    def resolve_row(self, row: dict[str, Any], location: str, is_table_row: bool) -> dict[str, Any]:
        """Return `row` unchanged."""
        return row


def has_label_column(path: Path, cases: Sequence[Case], resolver: ColumnResolver | None) -> bool:
    """Return whether `cases`, read from `path` by `resolver`, expect the column `label`.

    Such an answer is stored as `{"label": ...}`, exactly as if the file had that object.
    """
    if not any(isinstance(case.answer, dict) and list(case.answer) == ["label"] for case in cases):
        return False
    mapping = resolver.mapping if resolver else {}
    first_row, _ = next(iter(read_rows(path, _UnresolvedColumns(mapping))))
    column_names = set(map(normalize_key, first_row)) if isinstance(first_row, dict) else set()
    return bool(column_names & {"label", "labels"}) and "answer" not in {*column_names, *mapping}


def _iter_valid_rows(path: Path, resolver: ColumnResolver | None) -> Iterator[tuple[object, str]]:
    """Yield each row of `path` with its location. Raise `UbenchError` for an unreadable row."""
    for row, location in read_rows(path, resolver):
        if isinstance(row, UbenchError):
            raise UbenchError(f"{row}; `ubench import` keeps the rows that can be read")
        yield row, location


def build_cases(
    rows: Iterable[tuple[object, str]], variables: Collection[str] = ()
) -> tuple[Case, ...]:
    """Validate `rows`, which are `(row, file:line)` pairs, and return them as cases.

    A case without an id gets a hash of its question, so that edits to other cases do not change it.
    A repeated question gets the cluster id (`origin`) of its first occurrence, unless its per-case
    inputs or one of the prompt template's `variables` differ. Raise `UbenchError` for an invalid
    row or a repeated id.
    """
    cases_by_id: dict[str, Case] = {}
    clusters_by_key: dict[str, str] = {}
    hash_counts: Counter[str] = Counter()
    for raw_row, location in rows:
        row, extra_fields = _parse_row(raw_row, location)
        if row.turns and row.mission:
            raise UbenchError("`turns` and `mission` are mutually exclusive", location)
        duplicate_key = normalize_value(row.question)
        if extra_fields:
            inputs_only_case = Case("", "", fields=extra_fields, source_location=location)
            _validate_case_inputs(inputs_only_case)
            duplicate_key += inputs_only_case.deduplication_text
            duplicate_key += "".join(
                as_text(get_at_path(extra_fields, name, "")) for name in variables
            )
        case_id = row.id or _generate_case_id(row.question, hash_counts)
        if case_id in cases_by_id:
            message = f"the id {case_id!r} is also used at {cases_by_id[case_id].source_location}"
            raise UbenchError(message, location)
        origin = row.origin or clusters_by_key.get(duplicate_key, "")
        clusters_by_key.setdefault(duplicate_key, origin or case_id)
        cases_by_id[case_id] = Case(
            case_id,
            row.question,
            row.answer,
            tags=_normalize_tags(row.tags),
            origin=origin,
            fields=extra_fields,
            source_location=location,
            category=row.category,
            source=row.source,
            filter=_normalize_tags(",".join(row.filter).split(",")),
            is_blocked=row.block,
            turns=tuple(row.turns),
            max_simulated_turns=row.mission,
            checks=tuple(row.checks),
        )
    return tuple(cases_by_id.values())


def _generate_case_id(question: str, hash_counts: Counter[str]) -> str:
    """Return a short hash of `question` as a case id, and count it in `hash_counts`.

    A repeated question gets the suffix `-2`, `-3` and so on.
    """
    question_bytes = question.encode(errors="surrogatepass")
    question_hash = hashlib.sha256(question_bytes).hexdigest()[:_GENERATED_ID_LENGTH]
    hash_counts[question_hash] += 1
    occurrence_count = hash_counts[question_hash]
    return question_hash if occurrence_count == 1 else f"{question_hash}-{occurrence_count}"


def _validate_case_inputs(case: Case) -> None:
    """Raise `UbenchError` for an invalid `history`, `system`, `context` or tool key in `case`."""
    case_inputs = case.inputs
    location = case.source_location
    try:
        parse_history(case_inputs.get("history", []))
    except ValueError as error:
        raise UbenchError(f"history: {error}", location) from None
    system_prompt = case_inputs.get("system", "")
    if not isinstance(system_prompt, str):
        message = f"`system` must be a string, got {type(system_prompt).__name__}"
        raise UbenchError(message, location)
    tool_results = case_inputs.get("tool_results", {})
    if not isinstance(tool_results, dict):
        message = "`tool_results` must be an object that maps tool names to results"
        raise UbenchError(f"{message}, got {type(tool_results).__name__}", location)
    text_inputs = [("context", case_inputs.get("context"))]
    text_inputs += [("tool_results", tool_result) for tool_result in tool_results.values()]
    for key, value in text_inputs:
        try:
            reject_media_parts(value)
        except ValueError as error:
            raise UbenchError(f"{key}: {error}", location) from None
    if "tools" in case_inputs:
        normalize_tools(case_inputs["tools"], lambda _: location)


def _normalize_tags(tags: list[str]) -> tuple[str, ...]:
    """Return `tags` case-folded and with normalized whitespace, without the blank ones."""
    return tuple(filter(None, map(normalize_value, tags)))


def _parse_row(raw_row: object, location: str) -> tuple[_CaseRow, dict[str, Any]]:
    """Split `raw_row` into its validated standard keys, and a dict of its extra fields.

    Standard keys are those such as `question` and `tags`, in any letter case; null values count as
    absent. Raise `UbenchError` at `location` for an invalid value or a misspelled key.
    """
    if not isinstance(raw_row, dict):
        raise UbenchError(NOT_AN_OBJECT_MESSAGE, location)
    standard_fields = {}
    extra_fields = {}
    for key, value in raw_row.items():
        standard_key, is_typo = _classify_key(key)
        if is_typo:
            raise UbenchError(
                format_unknown_choice("key", key, [*_CaseRow.model_fields, *_INPUT_KEYS]), location
            )
        if standard_key is None:
            extra_fields[key] = value
        elif value is not None:
            standard_fields[standard_key] = value
    return _CaseRow.parse_data(standard_fields, lambda _: location), extra_fields


def is_probable_typo(key: str) -> bool:
    """Return whether a case file would reject `key` as a misspelling of a standard key."""
    return _classify_key(key)[1]


@lru_cache(maxsize=1024)
def _classify_key(key: str) -> tuple[str | None, bool]:
    """Return the standard case key that `key` spells or None, and whether it is a typo.

    Letter case and surrounding whitespace are ignored. A typo is a key that closely resembles a
    standard one, such as `anwser`.
    """
    lowercase_key = key.strip().lower()
    if lowercase_key in _CaseRow.model_fields:
        return lowercase_key, False
    if lowercase_key not in _VALID_KEYS_RESEMBLING_INPUTS and get_close_matches(
        lowercase_key, _INPUT_KEYS, cutoff=_MIN_INPUT_TYPO_SIMILARITY
    ):
        return None, True
    candidate_keys = _CaseRow.model_fields.keys() - _KEYS_WITHOUT_TYPO_DETECTION
    similar_keys = get_close_matches(
        lowercase_key, candidate_keys, n=1, cutoff=_MIN_FIELD_TYPO_SIMILARITY
    )
    return None, bool(similar_keys) and abs(len(similar_keys[0]) - len(lowercase_key)) <= 1
