"""Exports a benchmark with its data as a task and a card that run without this package."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ubench_tasks.benchmarks.benchmark import Benchmark, format_example_answer
from ubench_tasks.bridges.documents import iter_demos, split_prompt
from ubench_tasks.bridges.export import (
    EXPORT_MARKER,
    format_card_description,
    format_task_yaml,
    write_exported_files,
)
from ubench_tasks.checks import Check
from ubench_tasks.checks.labels import LabelCheck, get_expected_labels
from ubench_tasks.checks.number import NumberCheck
from ubench_tasks.checks.text import EqualsCheck, get_expected_texts
from ubench_tasks.errors import UbenchError
from ubench_tasks.records import Case, Message, as_text
from ubench_tasks.redaction import SECRETS
from ubench_tasks.targets.prompting.prompts import inline_tool_messages

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_SCALAR = rf"(?:{_STRING}|-?\d+(?:\.\d+)?|true|false|null)"
_VALUE = rf"(?:{_SCALAR}|\[\s*(?:{_SCALAR}(?:\s*,\s*{_SCALAR})*\s*)?\])"
_MEMBER = rf"{_STRING}\s*:\s*{_VALUE}\s*"
_PROSE = r'[^{]|\{(?!\s*["}])'
_OBJECT = rf"\{{\s*{_MEMBER}(?:,\s*{_MEMBER})*\}}"
_SINGLE_OBJECT = rf"\A(?:{_PROSE})*(?P<kept>{_OBJECT})(?:{_PROSE}|(?P=kept))*\Z"
_NO_CONFLICTING_KEYS = rf"\A(?!.*({_STRING})\s*:\s*({_VALUE}).*\1\s*:(?!\s*\2))"
_LABEL_MEMBER = _NO_CONFLICTING_KEYS + r""".*?"label"\s*:\s*"?\s*(?P<kept>[^",}]*?)\s*[",}]"""
_TEXT_LABEL = r"""\A\s*(?:label:\s*)?["'`*]*(?P<kept>.*?)[.!"'`*]*\s*\Z"""
_STRIPPED_TEXT = r"\A\s*(?P<kept>.*?)\s*\Z"
_LAST_NUMBER = r"(?<![\d.,/])(?P<kept>-?\d+(?:\.\d*[1-9])?)(?:\.?0*)\D*\Z"
_CANONICAL_NUMBER = r"-?\d+(\.\d*[1-9])?"
_LOADER_SOURCE = f'''"""{EXPORT_MARKER}."""

import json
from pathlib import Path

from datasets import Dataset


def load(data_file, **_):
    splits = json.loads(Path(__file__).with_name(data_file).read_text(encoding="utf-8"))["splits"]
    return {{name: Dataset.from_list(rows) for name, rows in splits.items()}}
'''

type _RowsBySplit = Mapping[str, list[dict[str, object]]]


class _RegexCheck(NamedTuple):
    """A `check` as regular expressions followed by an exact match with a reference.

    Each of `patterns` extracts its group `kept` from the output of the one before.
    """

    check: Check
    patterns: Sequence[str]

    def list_references(self, case: Case) -> list[str]:
        """Return the lowercase strings that count as a correct answer to `case`."""
        if isinstance(self.check, LabelCheck):
            return get_expected_labels(case)
        return [expected_text.strip().lower() for expected_text in get_expected_texts(case)]


def _select_regex_check(benchmark: Benchmark) -> _RegexCheck:
    """Return the first check of `benchmark` that regular expressions can reproduce, with those.

    An lm-eval task has only one target. Only `label`, `equals` and `number` without options,
    or `label` with `strict`, qualify; raise `UbenchError` if there is none.
    """
    answers = [case.answer for case in benchmark.cases]
    object_count = sum(isinstance(answer, dict) for answer in answers)
    for check in benchmark.checks:
        supported_options = {"name", "strict"} if type(check) is LabelCheck else {"name"}
        if check.model_fields_set - supported_options:
            continue
        if type(check) is LabelCheck and object_count == 0:
            return _RegexCheck(check, [_TEXT_LABEL])
        if type(check) is LabelCheck and object_count == len(answers):
            return _RegexCheck(check, [_SINGLE_OBJECT, _LABEL_MEMBER])
        if type(check) is EqualsCheck and object_count == 0:
            return _RegexCheck(check, [_STRIPPED_TEXT])
        if type(check) is NumberCheck and all(
            re.fullmatch(_CANONICAL_NUMBER, as_text(answer)) for answer in answers
        ):
            return _RegexCheck(check, [_LAST_NUMBER])
    message = (
        f"no check of {benchmark.name} can be exported: --native supports only `label`, `equals` "
        "and `number`, without options other than `strict` on `label`"
    )
    raise UbenchError(message, benchmark.path)


def export_native_benchmarks(
    benchmarks: Sequence[Benchmark], output_directory: Path
) -> Iterator[str]:
    """Export `benchmarks` as lm-eval tasks and Unitxt cards that run without this package.

    They are written with their data, secrets redacted, to `native` in `output_directory`. Yield
    lines for the user that say what was omitted and how to run the export. Raise `UbenchError` if a
    benchmark has no exportable check or has an unsupported case.
    """
    tasks_directory = output_directory / "native" / "tasks"
    catalog_directory = output_directory / "native" / "cards"
    contents_by_path = {tasks_directory / "loader.py": _LOADER_SOURCE}
    summary_lines = []
    for benchmark in benchmarks:
        regex_check = _select_regex_check(benchmark)
        example_turns = list(
            inline_tool_messages(benchmark.build_prompt_prefix(benchmark.examples))
        )
        if benchmark.system:
            del example_turns[0]
        rows_by_split = {
            split_name: [
                _build_row(benchmark, case, regex_check, example_turns)
                for case in benchmark.load_split(split_name)
            ]
            for split_name in benchmark.splits
        }
        dataset = {"about": EXPORT_MARKER, "splits": rows_by_split}
        card = _build_card(benchmark, regex_check, example_turns, rows_by_split)
        task_yaml = _format_task(benchmark, regex_check, example_turns)
        card_path = catalog_directory / "cards" / "native" / f"{benchmark.name}.json"
        contents_by_path[tasks_directory / f"{benchmark.name}.json"] = _format_json(dataset)
        contents_by_path[tasks_directory / f"{benchmark.name}.yaml"] = task_yaml
        contents_by_path[card_path] = _format_json(card)
        summary_lines.append(_describe_omissions(benchmark, regex_check.check))
    write_exported_files(
        {path: SECRETS.redact_text(text) for path, text in contents_by_path.items()}
    )
    task_names = ",".join(f"native_{benchmark.name}" for benchmark in benchmarks)
    card_arguments = f'card="cards.native.{benchmarks[0].name}", format="formats.chat_api"'
    yield from summary_lines
    yield f"Wrote {tasks_directory} and {catalog_directory}. Use them with:"
    yield (
        f"  lm_eval --include_path {tasks_directory} --tasks {task_names} "
        "--apply_chat_template --model ..."
    )
    yield f"  unitxt.load_dataset({card_arguments})  # with UNITXT_CATALOGS={catalog_directory}"


def _describe_omissions(benchmark: Benchmark, exported_check: Check) -> str:
    """Return a line that names `exported_check`, and the other checks and gates of `benchmark`."""
    omissions = [check.name for check in benchmark.checks if check is not exported_check]
    if benchmark.gates:
        omissions.append("the gates")
    omission_list = ", ".join(omissions) or "nothing"
    return f"{benchmark.name}: {exported_check.name} is exported; not exported: {omission_list}"


def _build_row(
    benchmark: Benchmark, case: Case, regex_check: _RegexCheck, example_turns: list[Message]
) -> dict[str, object]:
    """Return the id, prompt, reference reply and accepted answers of `case` as a dataset row.

    Raise `UbenchError` if the case has tools, further turns, or any history besides
    `example_turns`, the few-shot examples.
    """
    prompt = split_prompt(benchmark.build_request(case))
    if (
        case.is_conversation
        or prompt.earlier_turns != example_turns
        or benchmark.get_case_tools(case)
    ):
        message = "--native does not support a case with a history, tools or further turns"
        raise UbenchError(message, case.source_location)
    return {
        "id": case.id,
        "system": prompt.system_prompt,
        "message": prompt.user_message,
        "reply": format_example_answer(case),
        "references": regex_check.list_references(case) or [""],
    }


def _format_json(data: object) -> str:
    """Return `data` as JSON with an indent of 1 and a final newline."""
    return json.dumps(data, indent=1) + "\n"


def _format_task(
    benchmark: Benchmark, regex_check: _RegexCheck, example_turns: Sequence[Message]
) -> str:
    """Return the YAML of a standalone lm-eval task for `benchmark`.

    It extracts the answer with the patterns of `regex_check`, lowercases it, and scores exact
    match. `example_turns` become its few-shot examples.
    """
    filter_steps = [
        {"function": "regex", "regex_pattern": f"(?is){pattern}"}
        for pattern in regex_check.patterns
    ]
    filter_steps += [{"function": "lowercase"}, {"function": "take_first"}]
    fewshot_samples = [
        {"message": demo["source"], "reply": demo["target"]} for demo in iter_demos(example_turns)
    ]
    task_config: dict[str, object] = {
        "task": f"native_{benchmark.name}",
        "dataset_kwargs": {"data_file": f"{benchmark.name}.json"},
        "test_split": "test",
        "output_type": "generate_until",
        "description": "{{system}}",
        "doc_to_text": "message",
        "doc_to_target": "references",
        "num_fewshot": len(fewshot_samples),
    }
    if fewshot_samples:
        task_config["fewshot_config"] = {
            "sampler": "first_n",
            "doc_to_target": "reply",
            "samples": fewshot_samples,
        }
    task_config |= {
        "generation_kwargs": {
            "until": benchmark.generation.stop,
            "max_gen_toks": benchmark.generation.max_new_tokens,
            "do_sample": False,
        },
        "filter_list": [{"name": regex_check.check.name, "filter": filter_steps}],
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
        "metadata": {"version": 1},
    }
    return format_task_yaml(task_config) + "custom_dataset: !function loader.load\n"


def _build_card(
    benchmark: Benchmark,
    regex_check: _RegexCheck,
    example_turns: Sequence[Message],
    rows_by_split: _RowsBySplit,
) -> dict[str, object]:
    """Return a standalone Unitxt card for `benchmark` as JSON data, embedding `rows_by_split`.

    It extracts the answer with the patterns of `regex_check`, lowercases it, and scores accuracy.
    `example_turns` become its few-shot examples.
    """
    # Unitxt's regex extraction accepts only one group, so the entire text is replaced instead.
    operators = [
        {
            "__type__": "regex_replace",
            "pattern": rf"(?is)\A(?:.*?(?:{pattern}).*|.*)\Z",
            "replacement": r"\g<kept>",
        }
        for pattern in regex_check.patterns
    ]
    operators.append({"__type__": "lower"})
    template = {
        "__type__": "multi_reference_template",
        "instruction": "{system}",
        "input_format": "{message}",
        "references_field": "references",
        "postprocessors": [
            {"__type__": "post_process", "operator": operator, "process_references": False}
            for operator in operators
        ],
    }
    task = {
        "__type__": "task",
        "input_fields": {"system": "str", "message": "str"},
        "reference_fields": {"references": "List[str]", "reply": "str"},
        "prediction_type": "str",
        "metrics": [f"metrics.accuracy[main_score={regex_check.check.name}]"],
    }
    preprocess_steps = []
    if example_turns:
        demo_fields = {"demos": list(iter_demos(example_turns))}
        preprocess_steps.append({"__type__": "set", "fields": demo_fields, "use_deepcopy": True})
    return {
        "__type__": "task_card",
        "__description__": format_card_description(benchmark),
        "task": task,
        "templates": [template],
        "preprocess_steps": preprocess_steps,
        "loader": {"__type__": "load_from_dictionary", "data": rows_by_split},
    }
