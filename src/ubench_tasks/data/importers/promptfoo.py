"""Converts promptfoo tests to rows: variables fill the prompt, and assertions become checks."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from ubench_tasks.data.column_aliases import is_assertion_column
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.readers import read_rows
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.files.disk import read_text
from ubench_tasks.files.validation import KeyPath, ensure_list
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.records import as_text
from ubench_tasks.templating.placeholders import escape_placeholders

SKIPPED_KEY = "assertions_left_out"
"""The key of an imported case that lists the types of its unsupported assertions."""
_FILE_PREFIX = "file://"
_MAX_COMBINATIONS = 1000
_MILLISECONDS_PER_SECOND = 1000
# Temporary keys that pass the configuration's prompt and `defaultTest` along with each test.
_PROMPT_KEY = "\0prompt"
_DEFAULTS_KEY = "\0defaults"
_SCRIPT_PROMPT = re.compile(r"\.(?:py|[cm]?js|ts)(?::\w+)?$")
_PROMPT_FILE_NAME = re.compile(r"\S+\.(?:txt|md|j2|json)")
_CELL_ASSERTION = re.compile(r"((?:not-)?[a-z][a-z0-9-]*)(?:\(([\d.]+)\))?(?::(.*))?", re.DOTALL)
_UNSUPPORTED_TYPES = """
    answer-relevance bleu classifier contains-html contains-sql contains-xml context-faithfulness
    context-recall context-relevance cost eval factuality finish-reason fn g-eval gleu guardrails
    is-html is-refusal is-sql is-valid-function-call is-valid-openai-function-call
    is-valid-openai-tools-call is-xml javascript levenshtein max-score meteor model-graded-closedqa
    model-graded-factuality moderation perplexity perplexity-score pi python rouge-n ruby
    select-best similar webhook word-count
""".split()  # noqa: SIM905

type _CheckBuilder = Callable[[Any], object]
"""Returns the check definition for the value of an assertion."""


def _build_text_check(
    check_name: str, text: object, *, case_sensitive: bool, match_any: bool = False
) -> object:
    """Return the definition of the check `check_name`, which compares a reply with `text`."""
    check_options = {"text": text, "case_sensitive": case_sensitive}
    if match_any:
        check_options["any"] = True
    return {check_name: check_options}


def _create_substring_builders(type_name: str, case_sensitive: bool) -> dict[str, _CheckBuilder]:
    """Return, by promptfoo assertion type, functions that turn its value into a check definition.

    The types are `type_name` with its `-all` and `-any` variants, which give `contains` checks, and
    `not-TYPE` and `not-TYPE-any`, which give `forbidden` checks. All use `case_sensitive`.
    """
    build_contains = partial(_build_text_check, "contains", case_sensitive=case_sensitive)
    build_forbidden = partial(_build_text_check, "forbidden", case_sensitive=case_sensitive)
    return {
        type_name: build_contains,
        f"{type_name}-all": build_contains,
        f"{type_name}-any": partial(build_contains, match_any=True),
        f"not-{type_name}": build_forbidden,
        f"not-{type_name}-any": build_forbidden,
    }


_CHECK_BUILDERS: dict[str, _CheckBuilder] = {
    "equals": lambda value: _build_text_check("equals", as_text(value), case_sensitive=True),
    "not-equals": lambda value: {"regex": rf"\A(?!{re.escape(as_text(value))}\Z)"},
    "starts-with": lambda value: {"regex": rf"\A{re.escape(as_text(value))}"},
    "regex": lambda value: {"regex": value},
    "not-regex": lambda value: {"regex": rf"\A(?![\s\S]*(?:{value}))"},
    "is-json": lambda schema: {"json_schema": {"schema": schema}} if schema else "json",
    "contains-json": lambda schema: {
        "json_schema": {"schema": schema or {"type": ["object", "array"]}}
    },
    "llm-rubric": lambda value: {"criterion": escape_placeholders(as_text(value))},
    "grade": lambda value: {"criterion": escape_placeholders(as_text(value))},
    **_create_substring_builders("contains", case_sensitive=True),
    **_create_substring_builders("icontains", case_sensitive=False),
}
_KNOWN_TYPES = {*_CHECK_BUILDERS, *_UNSUPPORTED_TYPES, "latency"}


def is_configuration(document: Mapping[str, Any]) -> bool:
    """Return whether `document` is a promptfoo configuration.

    It has `tests`, and one of `prompts`, `providers` and `defaultTest`, in any letter case.
    """
    lowercase_keys = {key.lower() for key in document}
    has_settings = bool(lowercase_keys & {"prompts", "providers", "defaulttest"})
    return "tests" in lowercase_keys and has_settings


@lru_cache(maxsize=256)
def is_test(keys: tuple[str, ...]) -> bool:
    """Return whether a row with these `keys` is a promptfoo test.

    It has `vars`, `assert` or an `__expected` column, or the key under which `iter_tests` attaches
    a prompt.
    """
    return any(
        key.lower() in ("vars", "assert", _PROMPT_KEY) or is_assertion_column(key) for key in keys
    )


def iter_tests(
    configuration: Mapping[str, Any], config_path: Path, resolver: ColumnResolver, notes: list[str]
) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key path and row of each test of the promptfoo `configuration`.

    The first prompt and `defaultTest` are attached to each row under temporary keys. `resolver`
    reads referenced test files, relative to `config_path`. Skipped prompts are reported in `notes`.
    """
    prompt = _read_first_prompt(configuration, config_path, notes)
    defaults = get_at_path(configuration, "defaultTest", {})
    if not isinstance(defaults, dict):
        message = f"`defaultTest` must be an inline mapping, got {type(defaults).__name__}"
        raise UbenchError(message, config_path)
    shared_fields = {_PROMPT_KEY: prompt, _DEFAULTS_KEY: defaults}
    for test_index, entry in enumerate(ensure_list(get_at_path(configuration, "tests"))):
        tests = (
            _read_test_files(entry, config_path, resolver) if isinstance(entry, str) else [entry]
        )
        for test in tests:
            yield ("tests", test_index), test | shared_fields if isinstance(test, dict) else test


def _read_first_prompt(
    configuration: Mapping[str, Any], config_path: Path, notes: list[str]
) -> str:
    """Return the first prompt template of `configuration`, or "" if it has none.

    A prompt file is read relative to `config_path`, and other prompts are reported in `notes`.
    Raise `UbenchError` if the prompt is a script.
    """
    prompt_entries = ensure_list(get_at_path(configuration, "prompts", []))
    first_entry = prompt_entries[0] if prompt_entries else ""
    prompt_source = as_text(
        get_at_path(first_entry, "raw", None) or get_at_path(first_entry, "id", first_entry)
    )
    if _SCRIPT_PROMPT.search(prompt_source):
        raise UbenchError(f"the prompt {prompt_source} is a program, which is not run", config_path)
    if _PROMPT_FILE_NAME.fullmatch(prompt_source) and not prompt_source.startswith(_FILE_PREFIX):
        prompt_source = _FILE_PREFIX + prompt_source
    prompt_text = _resolve_file_reference(prompt_source, config_path.parent)
    first_prompt, *later_prompts = prompt_text.split("\n---\n")
    if skipped_count := len(later_prompts) + len(prompt_entries[1:]):
        notes.append(f"only the first prompt is used; {skipped_count} more skipped")
    return str(first_prompt.strip())


def _read_test_files(reference: str, config_path: Path, resolver: ColumnResolver) -> list[Any]:
    """Return the rows of the files that `reference`, a path or a glob, names.

    It is relative to `config_path`. Raise `UbenchError` if it matches no file, or the configuration
    itself.
    """
    pattern = reference.removeprefix(_FILE_PREFIX)
    directory = config_path.parent
    test_paths = sorted(directory.glob(pattern)) if "*" in pattern else [directory / pattern]
    if not test_paths or config_path.resolve() in map(Path.resolve, test_paths):
        raise UbenchError(f"there are no tests at {pattern}", config_path)
    return [row for test_path in test_paths for row, _ in read_rows(test_path, resolver)]


def _resolve_file_reference(value: object, directory: Path) -> Any:
    """Return the text of the file that a `file://` `value` names, relative to `directory`.

    Any other value is returned unchanged. Raise `UbenchError` if the file is unreadable.
    """
    if isinstance(value, str) and value.startswith(_FILE_PREFIX):
        return read_text(directory / value.removeprefix(_FILE_PREFIX))
    return value


def iter_test_rows(test: dict[str, Any], directory: Path) -> Iterator[dict[str, Any]]:
    """Yield a case row for each combination of the variables of the promptfoo `test`.

    Files are read relative to `directory`, and the attached prompt and defaults are removed from
    `test`. A row with no supported assertion is blocked: excluded from runs. Raise `ValueError` for
    an invalid test.
    """
    prompt = test.pop(_PROMPT_KEY, "")
    defaults = test.pop(_DEFAULTS_KEY, {})
    if not {"vars", "assert"} & {key.lower() for key in test}:
        test = _parse_table_row(test)
    variables: dict[str, Any] = {}
    assertions = []
    test_options: dict[str, Any] = {}
    for layer, key_prefix in ((defaults, "defaultTest."), (test, "")):
        for variable_name, value in _get_mapping(layer, "vars", key_prefix).items():
            variables[variable_name] = _resolve_file_reference(value, directory)
        assertions += ensure_list(get_at_path(layer, "assert", []))
        test_options |= _get_mapping(layer, "options", key_prefix)

    expand_lists = not test_options.get("disableVarExpansion")
    for combination in _expand_variables(variables, expand_lists):
        checks = []
        skipped_types = []
        for assertion in assertions:
            check = None if "transform" in test_options else _build_check(assertion, combination)
            if check:
                checks.append(check)
            else:
                skipped_types.append(as_text(get_at_path(assertion, "type", assertion)))
        row = _render_prompt(prompt, combination, test_options) if prompt else combination
        row["checks"] = checks
        if skipped_types:
            row[SKIPPED_KEY] = skipped_types
        if not checks:
            row["block"] = True
        yield row


def _get_mapping(test: Mapping[str, Any], key: str, key_prefix: str) -> dict[str, Any]:
    """Return the mapping under `key` in the promptfoo `test`, or {} if `key` is absent.

    Raise `ValueError` for any other value, naming it as `key_prefix` followed by `key`.
    """
    value = get_at_path(test, key, {})
    if not isinstance(value, dict):
        raise ValueError(f"`{key_prefix}{key}` must be a mapping, got {type(value).__name__}")
    return value


def _expand_variables(variables: Mapping[str, Any], expand_lists: bool) -> list[dict[str, Any]]:
    """Return a dict for each combination of the values of `variables`.

    With `expand_lists`, each item of a list of strings is a separate value; otherwise there is one
    combination. Raise `ValueError` for more than 1,000.
    """
    value_lists = (
        value if expand_lists and _is_string_list(value) else [value]
        for value in variables.values()
    )
    combinations = list(islice(product(*value_lists), _MAX_COMBINATIONS + 1))
    if len(combinations) > _MAX_COMBINATIONS:
        raise ValueError(f"`vars` expands to over {_MAX_COMBINATIONS:,} combinations")
    return [dict(zip(variables, values, strict=True)) for values in combinations]


def _is_string_list(value: object) -> bool:
    """Return whether `value` is a non-empty list of strings."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)


def _render_prompt(
    prompt: str, variables: Mapping[str, Any], test_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a row with the template `prompt` rendered with `variables`.

    A JSON list becomes `messages`. Other text becomes the `question`, between the prefix and suffix
    in `test_options`.
    """
    with suppress(json.JSONDecodeError):
        messages = json.loads(prompt)
        if isinstance(messages, list):
            return {"messages": _render_templates(messages, variables)}
    prefix = as_text(test_options.get("prefix"))
    suffix = as_text(test_options.get("suffix"))
    return {"question": prefix + _render_templates(prompt, variables) + suffix}


@cache
def _compile_template(template_text: str) -> Any:
    """Compile `template_text` in the Jinja sandbox, with Nunjucks' `dump` filter."""
    from ubench_tasks.templating.jinja import LimitedSandbox

    sandbox = LimitedSandbox()
    sandbox.filters["dump"] = as_text
    return sandbox.compile_template(template_text)


def _render_templates(value: object, variables: Mapping[str, Any]) -> Any:
    """Return `value` with every template string in it, at any depth, rendered with `variables`.

    Raise `ValueError` if rendering fails.
    """
    if isinstance(value, dict):
        return {key: _render_templates(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_render_templates(item, variables) for item in value]
    if not isinstance(value, str) or ("{{" not in value and "{%" not in value):
        return value
    from ubench_tasks.templating.jinja import render_jinja_template

    lowercase_variables = {name.lower(): item for name, item in variables.items()}
    try:
        return render_jinja_template(_compile_template(value), {**lowercase_variables, **variables})
    except Exception as error:
        raise ValueError(f"cannot render the template ({describe_exception(error)})") from None


def _build_check(assertion: object, variables: Mapping[str, Any]) -> object:
    """Return the check definition for the promptfoo `assertion`, or None if it is unsupported.

    Its value is rendered as a template with `variables`. Raise `ValueError` if a required value is
    missing.
    """
    assertion_type = as_text(get_at_path(assertion, "type", "")).lower()
    value = get_at_path(assertion, "value", None)
    threshold = get_at_path(assertion, "threshold")
    if assertion_type == "latency" and type(threshold) in (int, float):
        return {"latency": {"max": threshold / _MILLISECONDS_PER_SECOND}}
    needs_external_code = get_at_path(assertion, "transform", None) or _FILE_PREFIX in as_text(
        value
    )
    if assertion_type not in _CHECK_BUILDERS or needs_external_code:
        return None
    if assertion_type.endswith(("-any", "-all")) and isinstance(value, str):
        value = [item.strip() for item in value.split(",")]
    if value in (None, "") and "json" not in assertion_type:
        raise ValueError(f"the assertion {assertion_type} has no `value`")
    return _CHECK_BUILDERS[assertion_type](_render_templates(value, variables))


def _parse_table_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `row` of promptfoo's CSV format as a test with `vars`, `assert` and `options`.

    Non-empty `__expected` cells are assertions, `__prefix` and `__suffix` are options, and the
    columns without a leading `__` are variables.
    """
    assertions = [
        _parse_assertion_cell(as_text(cell))
        for column, cell in row.items()
        if is_assertion_column(column) and as_text(cell)
    ]
    test_options = {
        column.removeprefix("__").lower(): cell
        for column, cell in row.items()
        if column.lower() in ("__prefix", "__suffix")
    }
    variables = {column: cell for column, cell in row.items() if not column.startswith("__")}
    return {"vars": variables, "assert": assertions, "options": test_options}


def _parse_assertion_cell(cell: str) -> dict[str, Any]:
    """Return the promptfoo assertion dict for `cell`, written as `TYPE(THRESHOLD):VALUE`.

    The threshold and the value are optional, and the value of a JSON type is parsed. Without a
    known type, `cell` is the value of an `equals` assertion, or of a `javascript` one if it starts
    with `file://`.
    """
    match = _CELL_ASSERTION.fullmatch(cell)
    if not match or match[1].removeprefix("not-") not in _KNOWN_TYPES:
        return {"type": "javascript" if cell.startswith(_FILE_PREFIX) else "equals", "value": cell}
    assertion_type, threshold_text, value_text = match.groups()
    value = (value_text or "").strip()
    if "json" in assertion_type:
        with suppress(ValueError):
            value = json.loads(value)
    threshold = float(threshold_text) if threshold_text else None
    return {"type": assertion_type, "value": value, "threshold": threshold}
