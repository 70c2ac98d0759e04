"""The JSON Schema of a benchmark file, for editors. It includes the checks of installed plugins."""

from typing import Any, Literal

from pydantic import Field, create_model

from ubench_tasks.benchmarks.file_schema import BenchmarkDefinition, NamedFile
from ubench_tasks.checks import CHECKS, Check
from ubench_tasks.files.validation import StrictModel
from ubench_tasks.gates.baseline import BaselineRule
from ubench_tasks.gates.threshold import Rule

_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"
type _Format = Literal["json"] | dict[str, object] | None
type _Gate = float | Literal["all"] | Rule | BaselineRule


def build_benchmark_schema() -> dict[str, object]:
    """Return the JSON Schema of a benchmark file."""
    # A kind such as `json` cannot be the name of a pydantic field, so each kind is an alias.
    fields_by_kind: dict[str, Any] = {
        f"kind {kind}": (_build_options_type(check_class), Field(None, alias=kind))
        for kind, check_class in sorted(CHECKS.items())
    }
    check_with_options = create_model("CheckWithOptions", __base__=StrictModel, **fields_by_kind)
    check_entry_type: Any = Literal[*sorted(CHECKS)] | check_with_options
    benchmark_model = create_model(
        "Benchmark",
        __base__=BenchmarkDefinition,
        system=(str | NamedFile | None, None),
        prompt=(str | NamedFile | None, None),
        tools=(list[dict[str, object]] | NamedFile | None, None),
        response_format=(_Format, None),
        examples=(list[dict[str, object]] | NamedFile | None, None),
        checks=(list[check_entry_type], []),
        gates=(dict[str, _Gate | list[_Gate]] | None, None),
    )
    return {"$schema": _SCHEMA_DIALECT, **benchmark_model.model_json_schema()}


def _build_options_type(check_class: type[Check]) -> object:
    """Return the type of the value in a benchmark file's entry `KIND: value` for `check_class`.

    It is the union of a pydantic model of the check's options, None, and the type of the one option
    that a bare value sets, if the check has such a shorthand.
    """
    options_model = create_model(
        f"{check_class.serialized_name}Options",
        __base__=check_class,
        __doc__=check_class.__doc__,
        name=(str, ""),
    )
    if check_class.shorthand is None:
        return options_model | None
    shorthand_type = check_class.model_fields[check_class.shorthand].rebuild_annotation()
    return options_model | shorthand_type | None
