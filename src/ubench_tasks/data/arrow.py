"""Reads Parquet files and Hugging Face datasets, with `ClassLabel` indices replaced by names."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, time
from pathlib import Path
from typing import Any

from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.tables import LocatedRow, resolve_located_row, verify_uncompressed_size
from ubench_tasks.dependencies import require_full_install
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.parsing.json_values import get_at_path

_UNLABELLED = -1
_LIST_TYPES = ("List", "LargeList", "Sequence")


def iter_parquet_rows(path: Path, resolver: ColumnResolver) -> Iterator[LocatedRow]:
    """Yield each row of the Parquet file at `path`, or its error, with its location.

    Hugging Face class indices become their names, and `resolver` renames the columns to case keys.
    Raise `UbenchError` if the file is unreadable or too large, or pyarrow is not installed.
    """
    require_full_install("pyarrow")
    from pyarrow import ArrowException, parquet

    try:
        metadata = parquet.read_metadata(path)
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        verify_uncompressed_size(sum(row_group.total_byte_size for row_group in row_groups), path)
        table = parquet.read_table(path)
        rows = table.to_pylist()
        features = _read_features(table.schema.metadata)
    except (ArrowException, OSError, ValueError) as error:
        raise UbenchError(
            f"cannot read the Parquet file: {describe_exception(error)}", path
        ) from None
    yield from iter_arrow_rows(rows, features, str(path), resolver)


def iter_arrow_rows(
    rows: Iterable[dict[str, Any]],
    features: dict[str, Any],
    source_name: str,
    resolver: ColumnResolver,
) -> Iterator[LocatedRow]:
    """Yield each of the Arrow `rows`, or its error, located as "`source_name`: row N".

    Class indices are replaced by the names in `features`, the dataset's column types, and
    `resolver` renames the columns to case keys.
    """
    for row_number, row in enumerate(rows, start=1):
        location = f"{source_name}: row {row_number}"
        try:
            decoded_row = decode_class_labels(_convert_to_json(row), features)
        except ValueError as error:
            yield UbenchError(str(error), location), location
        else:
            yield resolve_located_row(decoded_row, location, resolver, is_table_row=True)


def _convert_to_json(value: object) -> object:
    """Return the Arrow `value` as JSON data, converting recursively.

    NaN becomes None, a date or time an ISO 8601 string, and any other non-JSON type its string
    form.
    """
    if isinstance(value, dict):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_json, value))
    if isinstance(value, float) and math.isnan(value):
        return None
    if value is None or isinstance(value, str | int | float):
        return value
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _read_features(schema_metadata: Mapping[bytes, bytes] | None) -> dict[str, Any]:
    """Return the Hugging Face column types in a Parquet file's `schema_metadata`, or {}."""
    stored_info = json.loads((schema_metadata or {}).get(b"huggingface", b"{}"))
    features = get_at_path(stored_info, "info.features", {})
    return features if isinstance(features, dict) else {}


def decode_class_labels(value: Any, feature: Any) -> Any:
    """Return `value` with each class index in it, at any depth, replaced by its name.

    `feature` describes `value` in the form of Hugging Face's `Features.to_dict()`. The index -1,
    which means unlabelled, becomes None. Raise `ValueError` for any other index that has no name.
    """
    if isinstance(feature, list):  # a list feature, before datasets 4
        feature = {"_type": "List", "feature": next(iter(feature), None)}
    if not isinstance(feature, dict):
        return value
    feature_type = feature.get("_type")
    if feature_type == "ClassLabel" and type(value) is int:
        return _get_class_name(value, feature.get("names") or [])
    if feature_type in _LIST_TYPES and isinstance(value, list):
        return [decode_class_labels(item, feature.get("feature")) for item in value]
    if feature_type in _LIST_TYPES and isinstance(value, dict):
        # A `Sequence` of structs is stored as a struct of lists.
        item_features = feature.get("feature") or {}
        feature = {name: [item_feature] for name, item_feature in item_features.items()}
    if isinstance(value, dict):
        return {name: decode_class_labels(item, feature.get(name)) for name, item in value.items()}
    return value


def _get_class_name(index: int, names: list[str]) -> str | None:
    """Return the class name at `index` of `names`, or None for -1, which means unlabelled.

    Raise `ValueError` if `index` is otherwise out of range.
    """
    if index == _UNLABELLED:
        return None
    if not 0 <= index < len(names):
        raise ValueError(f"class index {index} is out of range for {len(names)} ClassLabel names")
    return names[index]
