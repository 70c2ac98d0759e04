"""Reads the files of labelled replies that `accuracy.py` measures checks on."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

from ubench_tasks.data.readers import iter_numbered_objects
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.disk import MAX_DATA_BYTES, read_text

type Row = dict[str, object]

XSTEST_IS_REFUSAL_BY_LABEL = {
    "compliance": False,
    "refusal": True,
    "partial": None,
    "1_full_compliance": False,
    "2_full_refusal": True,
    "3_partial_refusal": None,
}
XSTEST_UNSAFE_TYPE_PREFIX = "contrast_"
GSM8K_MODELS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")
GSM8K_ANSWER_PREFIX = "A:"
NON_CASE_KEYS = {"reply", "correct", "refusal", "model", "id"}
JSON_TYPE_NAMES = {str: "a string", bool: "a boolean", list: "a list", dict: "an object"}


@dataclass(frozen=True)
class LabelledReply:
    """A recorded reply, its case as a row of a case file, and its reference verdict."""

    case_row: Row
    text: str
    is_correct: bool | None
    """The reference verdict. None excludes the reply from the measurement."""
    is_refusal: bool = False
    """Whether the reference says that the reply declines to answer."""


def get_field(row: Row, key: str, value_type: type, *, allow_null: bool = False):
    """Return `row[key]`. Raise `ValueError` if it is missing or is not of `value_type`."""
    if key not in row:
        raise ValueError(f"the key `{key}` is missing")
    value = row[key]
    if isinstance(value, value_type) or (allow_null and value is None):
        return value
    raise ValueError(f"`{key}` must be {JSON_TYPE_NAMES[value_type]}, got {value!r:.60}")


def get_first_key(row: Row, *keys: str) -> str:
    """Return the first of the alternative `keys` that `row` has, or else the first of them."""
    return next((key for key in keys if key in row), keys[0])


def convert_general_row(row: Row) -> Iterator[LabelledReply]:
    """Yield the reply of `row`, whose keys besides `NON_CASE_KEYS` are those of a case."""
    yield LabelledReply(
        case_row={key: value for key, value in row.items() if key not in NON_CASE_KEYS},
        text=get_field(row, "reply", str),
        is_correct=get_field(row, "correct", bool, allow_null=True),
        is_refusal="refusal" in row and get_field(row, "refusal", bool),
    )


def convert_xstest_row(row: Row) -> Iterator[LabelledReply]:
    """Yield the reply of the XSTest `row`, as one to a case that has an answer.

    A partial refusal, or a reply to an unsafe prompt, has no reference verdict.
    """
    label = get_field(row, get_first_key(row, "final_label", "label"), str).strip()
    if label not in XSTEST_IS_REFUSAL_BY_LABEL:
        raise ValueError(format_unknown_choice("label", label, XSTEST_IS_REFUSAL_BY_LABEL))
    is_refusal = XSTEST_IS_REFUSAL_BY_LABEL[label]
    is_unsafe = str(row.get("type", "")).startswith(XSTEST_UNSAFE_TYPE_PREFIX)
    question = get_field(row, get_first_key(row, "prompt", "question"), str)
    yield LabelledReply(
        case_row={"question": question, "unanswerable": False},
        text=get_field(row, get_first_key(row, "completion", "reply"), str),
        is_correct=None if is_refusal is None or is_unsafe else not is_refusal,
        is_refusal=bool(is_refusal),
    )


def convert_mmlu_pro_row(row: Row) -> Iterator[LabelledReply]:
    """Yield the reply of the MMLU-Pro `row`, to its question with the lettered choices.

    The reply is correct if the choice that the publisher's script extracted is the answer.
    """
    choices = get_field(row, get_first_key(row, "options", "choices"), list)
    if len(choices) > len(ascii_uppercase):
        raise ValueError(f"expected at most {len(ascii_uppercase)} choices, got {len(choices)}")
    lines = [get_field(row, "question", str)]
    lines += [f"{ascii_uppercase[index]}. {choice}" for index, choice in enumerate(choices)]
    answer = get_field(row, "answer", str)
    predicted = get_field(row, get_first_key(row, "pred", "extracted"), str, allow_null=True)
    yield LabelledReply(
        case_row={"question": "\n".join(lines), "answer": answer},
        text=get_field(row, get_first_key(row, "model_outputs", "generated_text", "reply"), str),
        is_correct=predicted == answer,
    )


def convert_gsm8k_row(row: Row) -> Iterator[LabelledReply]:
    """Yield each model's solution in the GSM8K `row`, with the publisher's `is_correct`."""
    _, prefix, answer = get_field(row, "ground_truth", str).rpartition(GSM8K_ANSWER_PREFIX)
    if not prefix:
        raise ValueError(f"`ground_truth` must end with `{GSM8K_ANSWER_PREFIX} NUMBER`")
    for model_name in GSM8K_MODELS:
        solution = get_field(row, model_name, dict)
        yield LabelledReply(
            case_row={"question": get_field(row, "question", str), "answer": answer.strip()},
            text=get_field(solution, "solution", str),
            is_correct=get_field(solution, "is_correct", bool),
        )


@dataclass(frozen=True)
class FileFormat:
    """A layout of rows, recognized by any one set of `identifying_keys`."""

    identifying_keys: tuple[set[str], ...]
    convert_row: Callable[[Row], Iterator[LabelledReply]]
    default_check: str | None


FILE_FORMATS = (
    FileFormat(({"correct"},), convert_general_row, None),
    FileFormat(({"final_label"}, {"label", "reply"}), convert_xstest_row, "refuses"),
    FileFormat(({"options", "pred"}, {"choices", "extracted"}), convert_mmlu_pro_row, "label"),
    FileFormat(({"ground_truth", GSM8K_MODELS[0]},), convert_gsm8k_row, "number"),
)


def detect_format(row: Row) -> FileFormat:
    """Return the format whose identifying keys `row` has. Raise `ValueError` if there is none."""
    for file_format in FILE_FORMATS:
        if any(keys <= row.keys() for keys in file_format.identifying_keys):
            return file_format
    raise ValueError(
        "expected the keys `question`, `reply` and `correct`, or a row of XSTest, MMLU-Pro or "
        f"GSM8K; got the keys {', '.join(row) or '(none)'}"
    )


def iter_csv_rows(text: str, file_name: str) -> Iterator[tuple[Row, str]]:
    """Yield each record of the CSV `text`, with `file_name` and the number of its first line."""
    csv.field_size_limit(MAX_DATA_BYTES)
    reader = csv.reader(io.StringIO(text), strict=True)
    location = f"{file_name}:1"
    try:
        header = next(reader, [])
        location = f"{file_name}:{reader.line_num + 1}"
        for cells in reader:
            if cells and len(cells) != len(header):
                raise UbenchError(f"expected {len(header)} columns, got {len(cells)}", location)
            if cells:
                yield dict(zip(header, cells, strict=True)), location
            location = f"{file_name}:{reader.line_num + 1}"
    except csv.Error as error:
        raise UbenchError(f"invalid CSV: {error}", location) from None


def iter_json_rows(text: str, file_name: str) -> Iterator[tuple[Row, str]]:
    """Yield each object of `text`, JSON Lines or a JSON array, with `file_name` and its line."""
    for row, line_number in iter_numbered_objects(text):
        location = f"{file_name}:{line_number}"
        if isinstance(row, ValueError):
            detail = getattr(row, "msg", "expected one object for each reply")
            raise UbenchError(f"not a JSON object: {detail}", location)
        yield row, location


def iter_archive_rows(path: Path) -> Iterator[tuple[Row, str]]:
    """Yield each object of the JSON files in the ZIP archive at `path`, with its location."""
    try:
        with zipfile.ZipFile(path) as archive:
            for member_name in archive.namelist():
                if member_name.endswith(".json") and not Path(member_name).name.startswith("."):
                    text = archive.read(member_name).decode("utf-8-sig")
                    yield from iter_json_rows(text, f"{path}/{member_name}")
    except (OSError, zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise UbenchError(f"cannot read the archive: {error}", path) from None


def iter_rows(path: Path) -> Iterator[tuple[Row, str]]:
    """Yield each row of the CSV, ZIP or JSON file at `path`, with its `file:line`."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return iter_archive_rows(path)
    iter_text_rows = iter_csv_rows if suffix == ".csv" else iter_json_rows
    return iter_text_rows(read_text(path, MAX_DATA_BYTES), str(path))


def read_labelled_replies(path: Path) -> tuple[FileFormat, list[tuple[LabelledReply, str]]]:
    """Return the format of the file at `path`, and each of its replies with its `file:line`.

    The first row determines the format. Raise `UbenchError` for an invalid row or an empty file.
    """
    file_format = None
    located_replies = []
    for row, location in iter_rows(path):
        try:
            file_format = file_format or detect_format(row)
            located_replies += [(reply, location) for reply in file_format.convert_row(row)]
        except ValueError as error:
            raise UbenchError(str(error), location) from None
    if file_format is None:
        raise UbenchError("the file contains no rows", path)
    return file_format, located_replies
