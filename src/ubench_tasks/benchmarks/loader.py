"""Loads a `NAME.ubench.yaml` file, with the files that it refers to, as a `Benchmark`."""

import json
from collections.abc import Sequence
from glob import glob
from pathlib import Path

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.file_schema import BenchmarkDefinition, NamedFile, get_default_name
from ubench_tasks.benchmarks.prompt_template import PromptTemplate
from ubench_tasks.benchmarks.validation import (
    validate_cases,
    validate_examples,
    validate_named_labels,
)
from ubench_tasks.checks import Check
from ubench_tasks.checks.extraction_options import inherit_label_options
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.checks.reader import CheckReader
from ubench_tasks.data.loader import build_cases, has_label_column, read_cases
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_text
from ubench_tasks.files.tool_definitions import normalize_response_format, normalize_tools
from ubench_tasks.files.validation import Locator
from ubench_tasks.files.yaml_document import YamlDocument
from ubench_tasks.gates import GateReader, infer_check_direction
from ubench_tasks.gates.baseline import BaselineGate
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.records import Case


def read_benchmark(path: Path) -> Benchmark:
    """Load the YAML benchmark file at `path`, with its test cases, prompt, checks and gates.

    Raise `UbenchError` if any of those is invalid, or if every case is flagged as disabled.
    """
    reader = _BenchmarkFileReader(path)
    definition = reader.read_definition()
    template = reader.read_template(definition.prompt)
    test_split = definition.data.test
    train_split = definition.data.train
    test_file = reader.resolve_file(test_split.file, "data", "test")
    test_columns = test_split.columns
    cases = read_cases(test_file, template.variables if template else (), test_columns)
    response_format = reader.read_response_format(definition.response_format)
    if all(case.is_blocked for case in cases):
        raise UbenchError("every case is blocked", reader.locate(("data", "test")))
    checks = reader.read_checks(definition, cases, response_format)
    gate_reader = GateReader(definition.name, path.parent, definition.repeats, cases, reader.locate)
    gates = gate_reader.read_gates(definition.gates, checks)
    reader.files += [gate.path for gate in gates if isinstance(gate, BaselineGate)]
    reader.validate_sources(definition.sources)
    system_prompt, _ = reader.read_text_entry(definition.system, "system")
    benchmark = Benchmark(
        name=definition.name,
        path=path,
        description=definition.description or "",
        groups=tuple(definition.groups),
        level=definition.level,
        system=system_prompt,
        template=template,
        tools=reader.read_tools(definition.tools),
        max_steps=definition.max_steps,
        response_format=response_format,
        as_documents=definition.documents,
        examples=reader.read_examples(definition.examples),
        cases=tuple(case for case in cases if not case.is_blocked),
        blocked_cases=tuple(case for case in cases if case.is_blocked),
        case_indices={case.id: case_index for case_index, case in enumerate(cases)},
        test_file=test_file,
        train_file=reader.resolve_file(train_split.file, "data", "train") if train_split else None,
        test_columns=test_columns,
        train_columns=train_split.columns if train_split else None,
        has_label_column=has_label_column(test_file, cases, test_columns),
        generation=definition.generation,
        repeats=definition.repeats,
        checks=checks,
        gates=gates,
        main_check=(gates[0].check if gates else checks[0]).name,
        recipe=tuple(reader.resolve_file(file_name, "recipe") for file_name in definition.recipe),
        sources=tuple(definition.sources),
        files=tuple(reader.files),
    )
    validate_cases(benchmark)
    for check, source_location in reader.check_reader.checks_with_labels:
        validate_named_labels(benchmark, check, source_location)
    return benchmark


class _BenchmarkFileReader:
    """Reads the entries of one benchmark file, and records in `files` each file they refer to."""

    def __init__(self, benchmark_path: Path) -> None:
        """Parse the YAML file at `benchmark_path`, and create a reader for its checks.

        The attribute `files`, which collects every file that the benchmark depends on, starts with
        `benchmark_path`.
        """
        self._path = benchmark_path
        self._document = YamlDocument(benchmark_path)
        self.locate = self._document.locate
        self.check_reader = CheckReader(benchmark_path.parent)
        self.files = [benchmark_path]

    def read_definition(self) -> BenchmarkDefinition:
        """Return the validated top-level keys of the benchmark file, or raise `UbenchError`.

        `name` defaults to one derived from the file name.
        """
        document_data = self._document.data
        if isinstance(document_data, dict):
            document_data = {"name": get_default_name(self._path), **document_data}
        return BenchmarkDefinition.parse_data(document_data, self.locate)

    def resolve_file(self, file_name: str, *key_path: str) -> Path:
        """Return the path of `file_name`, relative to the benchmark file, and add it to `files`.

        If it does not exist, raise `UbenchError` at `key_path`, where the benchmark file names it.
        """
        file_path = self._path.parent / file_name
        if not file_path.is_file():
            raise UbenchError(f"there is no file {file_path}", self.locate(key_path))
        self.files.append(file_path)
        return file_path

    def _resolve_file_entry(self, entry: object, key: str) -> Path:
        """Return the path in `entry`, the value `{file: NAME}` of the top-level `key`.

        It is resolved against the benchmark's directory and added to the attribute `files`. Raise
        `UbenchError` if `entry` is invalid or the file is missing.
        """
        return self.resolve_file(NamedFile.parse_data(entry, self.locate, (key,)).file, key)

    def validate_sources(self, patterns: Sequence[str]) -> None:
        """Raise `UbenchError` if one of the glob `patterns` matches no file."""
        for pattern in patterns:
            if not glob(pattern, root_dir=self._path.parent, recursive=True, include_hidden=True):  # noqa: PTH207
                raise UbenchError(f"no file matches {pattern}", self.locate(("sources",)))

    def read_text_entry(self, entry: object, key: str) -> tuple[str, str]:
        """Return the stripped text of the top-level `key`, and its `file:line`.

        `entry` is the key's value: a string, `{file: NAME}`, or None for "". Any other type raises
        `UbenchError`.
        """
        if isinstance(entry, dict):
            text_path = self._resolve_file_entry(entry, key)
            return read_text(text_path).strip(), f"{text_path}:1"
        if entry is None or isinstance(entry, str):
            return (entry or "").strip(), self.locate((key,))
        message = f"`{key}` must be a string or {{file: NAME}}, got {type(entry).__name__}"
        raise UbenchError(message, self.locate((key,)))

    def read_template(self, entry: object) -> PromptTemplate | None:
        """Return the template for `entry`, the value of `prompt`, or None if it is empty."""
        template_text, source_location = self.read_text_entry(entry, "prompt")
        return PromptTemplate(template_text, source_location) if template_text else None

    def _read_json_entry(self, entry: object, key: str) -> tuple[object, Locator]:
        """Return the data of the top-level `key`, and a function from key path to `file:line`.

        `entry` is the key's value: the data itself, or `{file: NAME}` for a YAML or JSON file.
        """
        if isinstance(entry, dict) and "file" in entry:
            document = YamlDocument(self._resolve_file_entry(entry, key))
            return document.data, document.locate
        return entry, lambda key_path: self.locate((key, *key_path))

    def read_tools(self, entry: object) -> str:
        """Return `entry`, the value of `tools`, as JSON in OpenAI's format; "" for None."""
        return "" if entry is None else normalize_tools(*self._read_json_entry(entry, "tools"))

    def read_response_format(self, entry: object) -> str:
        """Return `entry`, the value of `response_format`, as JSON; "" for None."""
        if entry is None:
            return ""
        format_value, locate = self._read_json_entry(entry, "response_format")
        return normalize_response_format(format_value, locate(()))

    def read_examples(self, entry: object) -> tuple[Case, ...]:
        """Return the few-shot examples in `entry`: a list of rows, `{file: NAME}` or None.

        Those disabled by a `block` flag in their row are omitted. Raise `UbenchError` for another
        type or an invalid example.
        """
        if isinstance(entry, dict):
            examples = read_cases(self._resolve_file_entry(entry, "examples"))
        elif entry is None or isinstance(entry, list):
            examples = build_cases(
                (row, self.locate(("examples", index))) for index, row in enumerate(entry or [])
            )
        else:
            message = f"`examples` must be a list or {{file: NAME}}, got {type(entry).__name__}"
            raise UbenchError(message, self.locate(("examples",)))
        validate_examples(examples)
        return tuple(example for example in examples if not example.is_blocked)

    def read_checks(
        self, definition: BenchmarkDefinition, cases: Sequence[Case], response_format: str
    ) -> tuple[Check, ...]:
        """Return the checks of `definition`, then one that combines any checks that `cases` list.

        A `json_schema` without options uses the schema in `response_format`. Raise `UbenchError` if
        there is no check, or if two share a name.
        """
        format_schema = get_at_path(json.loads(response_format or "{}"), "json_schema.schema", None)
        checks = []
        for index, entry in enumerate(definition.checks):
            if entry == "json_schema":
                entry = {"json_schema": {"schema": format_schema}}
            checks.append(self.check_reader.read_entry(entry, self.locate, ("checks", index)))
        checks = [inherit_label_options(check, checks) for check in checks]
        if case_checks := self.check_reader.read_case_checks(cases, checks):
            checks.append(case_checks)
        if not checks:
            raise UbenchError("name a check under `checks`, or in a case", self.locate(("checks",)))

        check_names = set()
        for index, check in enumerate(checks):
            if check.name in check_names:
                message = f"two checks are called {check.name!r}; give one the option `name`"
                raise UbenchError(message, self.locate(("checks", index)))
            check_names.add(check.name)
        # Inferring a direction copies the check, so it must come after every change to the check.
        self._bind_checks(definition, cases)
        return tuple(infer_check_direction(check, definition.gates) for check in checks)

    def _bind_checks(self, definition: BenchmarkDefinition, cases: Sequence[Case]) -> None:
        """Store the benchmark's path and `cases` on each check that uses a judge, to calibrate it.

        The files that checks depend on are added to the attribute `files`. Raise `UbenchError` if a
        check compares repeated replies to a case and `definition.repeats` is below 2.
        """
        calibration_paths = []
        for check in self.check_reader.checks:
            if check.needs_repeats and definition.repeats < 2:
                message = f"{check.name} needs `repeats: 2` or more, got {definition.repeats}"
                raise UbenchError(message, self.locate(("checks",)))
            if isinstance(check, JudgedCheck):
                calibration_paths += check.bind_benchmark(self._path, cases)
        self.files += [*self.check_reader.files, *dict.fromkeys(calibration_paths)]
