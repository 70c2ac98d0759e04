"""Converts cases to rows whose columns have one type each, as Arrow needs, and back without loss.

Every cell but `tags` is a string. A value of another type is written as JSON, and its column is
named in the row's `json_columns`, so that the number 42 and the string "42" stay distinct.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ubench_tasks.dependencies import require_full_install
from ubench_tasks.parsing.json_values import parse_strict_json
from ubench_tasks.records import Case
from ubench_tasks.records.serialization import serialize_case_row

JSON_COLUMNS = "json_columns"
_FIXED_COLUMNS = ("id", "question", "answer", "tags", "origin")
_QUOTED_TAG = re.compile(r"""(['"])(.*?)\1""")


def build_datasets(cases_by_split: Mapping[str, Sequence[Case]]) -> Any:
    """Return `cases_by_split` as a Hugging Face `DatasetDict`, whose splits share their columns.

    `tags` is a list of strings, and every other column is a string, with other values encoded as
    JSON. Raise `UbenchError` if `datasets` is not installed.
    """
    require_full_install("datasets")
    from datasets import Dataset, DatasetDict, Features, List, Value

    rows_by_split = {name: list(map(encode_case, cases)) for name, cases in cases_by_split.items()}
    used_names = (name for rows in rows_by_split.values() for row in rows for name in row)
    features = dict.fromkeys([*_FIXED_COLUMNS, *used_names], Value("string"))
    features["tags"] = List(Value("string"))
    datasets = DatasetDict()
    for split_name, rows in rows_by_split.items():
        columns = {name: [row.get(name) for row in rows] for name in features}
        datasets[split_name] = Dataset.from_dict(columns, Features(features))
    return datasets


def encode_case(case: Case) -> dict[str, object]:
    """Return `case` as a row of strings, in which only `tags` is a list.

    Other values are encoded as JSON, and named in the cell `json_columns`. `origin` is always set,
    to the id that the case shares with its paraphrases. Other unset optional keys are absent.
    """
    row = serialize_case_row(case)
    row.pop("tags", None)
    encoded_cells = {
        name: json.dumps(value, ensure_ascii=False)
        for name, value in row.items()
        if not isinstance(value, str)
    }
    json_columns = json.dumps(list(encoded_cells), ensure_ascii=False)
    fixed_cells = {"tags": list(case.tags), "origin": case.cluster, JSON_COLUMNS: json_columns}
    return row | encoded_cells | fixed_cells


def decode_row(flat_row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the case-file row for `flat_row`, a row of string cells from an exported dataset.

    The cells that its `json_columns` cell names are parsed as JSON, and CSV tags become a list.
    Null cells other than the answer are dropped, and so is an `origin` (cluster id) that equals the
    id. Raise `ValueError` for invalid JSON.
    """
    tags = flat_row.get("tags")
    if isinstance(tags, str):  # in CSV, which also has no null cells
        flat_row = {name: cell or None for name, cell in flat_row.items()}
        quoted_tags = [tag for _, tag in _QUOTED_TAG.findall(tags)]
        flat_row["tags"] = quoted_tags if tags.startswith("[") else tags.split(",")
    json_columns = _parse_cell(JSON_COLUMNS, flat_row[JSON_COLUMNS] or "[]")
    if not isinstance(json_columns, list):
        raise ValueError(f"`{JSON_COLUMNS}` must be a JSON list of column names")
    row = {
        name: _parse_cell(name, cell) if name in json_columns else cell
        for name, cell in flat_row.items()
        if name != JSON_COLUMNS and (cell is not None or name == "answer")
    }
    if row.get("origin") == row.get("id"):
        row.pop("origin", None)
    return row


def _parse_cell(column_name: str, cell: object) -> Any:
    """Return a string `cell` parsed as JSON, and any other value unchanged.

    Raise `ValueError`, naming `column_name`, if the string is not JSON.
    """
    if not isinstance(cell, str):
        return cell
    try:
        return parse_strict_json(cell, exact_keys=True)
    except ValueError as error:
        raise ValueError(f"the cell in column `{column_name}` must be JSON: {error}") from None
