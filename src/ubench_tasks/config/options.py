"""The options of a run, each declared once for Python, the commands, pytest and `[tool.ubench]`.

pytest imports this module in every project, so it must import nothing heavy.
"""

import math
import os
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict, cast

LEVELS = ("unit", "integration", "acceptance")
PHASES = ("write", "merge", "deploy")
REASONING_EFFORTS = ("off", "minimal", "low", "medium", "high", "xhigh")
DEFAULT_REASONING_TOKENS = 8192


class NumberParser:
    """An argparse `type` for a finite number of `number_type` that is at least `minimum`."""

    def __init__(self, minimum: float, number_type: Callable[[str], float]) -> None:
        """Accept numbers from `minimum` up, converted by `number_type` (`int` or `float`)."""
        self.minimum = minimum
        self.number_type = number_type

    def __call__(self, argument_text: str) -> float:
        """Parse `argument_text`; raise `ArgumentTypeError` if it is no number in range."""
        try:
            number = self.number_type(argument_text)
        except ValueError:
            number = None
        if number is None or not self.accepts_value(number):
            raise ArgumentTypeError(f"must be {self.describe_constraint()}, got {argument_text!r}")
        return number

    def accepts_value(self, value: object) -> bool:
        """Return whether `value` is a number of the right type and range. A boolean is not."""
        abstract_type = Integral if self.number_type is int else Real
        if isinstance(value, bool) or not isinstance(value, abstract_type):
            return False
        return self.minimum <= cast(float, value) < math.inf

    def describe_constraint(self) -> str:
        """Return the constraint for an error message, such as "an integer of 1 or more"."""
        type_description = "an integer" if self.number_type is int else "a number"
        return f"{type_description} of {self.minimum:g} or more"


def build_number_parser(minimum: float, number_type: Callable[[str], float] = int) -> NumberParser:
    """Return an argparse `type` for a finite number of `number_type` that is at least `minimum`."""
    return NumberParser(minimum, number_type)


class Option(NamedTuple):
    """The declaration of one option: its help, its syntax and its effect on a target."""

    help: str
    metavar: str | None = None
    parse: Callable[[str], object] | None = None
    default: object = None
    choices: Sequence[str] | None = None
    repeatable: bool = False
    is_switch: bool = False
    implicit_value: str | None = None
    """The value that the option takes if its flag is given without one."""
    group: str = ""
    """A target takes the options of the groups that it `accepts`."""
    changes_model: bool = False
    """Whether another value makes it another model, for leaderboards and acceptance benchmarks."""
    limits_calls: bool = False
    """Whether it only limits or prices calls, so that the server may take it from a stored run."""

    def build_argparse_keywords(self) -> dict[str, Any]:
        """Return the keywords that declare this option in `ArgumentParser.add_argument`."""
        if self.is_switch:
            return {"action": "store_true", "help": self.help}
        argparse_keywords = {
            "help": self.help,
            "metavar": self.metavar,
            "type": self.parse,
            "default": self.default,
            "choices": self.choices,
        }
        if self.repeatable:
            return argparse_keywords | {"action": "append", "help": f"{self.help} (repeatable)"}
        if self.implicit_value:
            return argparse_keywords | {"nargs": "?", "const": self.implicit_value}
        return argparse_keywords

    def find_error(self, value: object) -> str | None:
        """Return a message if `value` has the wrong type or range for this option; else None.

        A repeatable option also accepts a list or tuple of strings. `choices` are not validated.
        """
        if self.is_switch:
            return None if value in (True, False) else f"must be True or False, got {value!r}"
        if isinstance(self.parse, NumberParser):
            if self.parse.accepts_value(value):
                return None
            return f"must be {self.parse.describe_constraint()}, got {value!r}"
        if self.parse is int:
            return None if isinstance(value, int) else f"must be an integer, got {value!r}"
        items = value if self.repeatable and isinstance(value, list | tuple) else [value]
        for item in items:
            if not isinstance(item, str | os.PathLike):
                expected_type = "a string or a list of strings" if self.repeatable else "a string"
                return f"must be {expected_type}, got {type(item).__name__}"
        return None


type OptionTable = Mapping[str, Option]
type OneOrMany = str | Sequence[str] | None


_weights_option = partial(Option, group="weights", changes_model=True)
_reasoning_option = partial(Option, group="reasoning", changes_model=True)
_ray_option = partial(Option, group="ray")
_call_option = partial(Option, group="calls")
_api_option = partial(Option, group="api")
_POSITIVE_INTEGER = build_number_parser(1)


class TargetOptions(TypedDict, total=False):
    """The options of a target. One that the chosen kind of target does not accept is an error."""

    adapter: Annotated[
        str | None, _weights_option("directory of a LoRA adapter", "DIRECTORY", group="adapter")
    ]
    revision: Annotated[
        str | None, _weights_option("branch, tag or commit of a model on the Hugging Face Hub")
    ]
    dtype: Annotated[
        str | None, _weights_option("float32, bfloat16, float16 or auto (default: float32)")
    ]
    device: Annotated[
        str | None,
        _weights_option("cpu, cuda:1, mps… (default: the best available)", changes_model=False),
    ]
    reasoning: Annotated[
        str | None,
        _reasoning_option("reasoning effort (default: the model's)", choices=REASONING_EFFORTS),
    ]
    reasoning_tokens: Annotated[
        int | None,
        _reasoning_option(
            f"reasoning budget in tokens (default: {DEFAULT_REASONING_TOKENS})",
            "N",
            _POSITIVE_INTEGER,
        ),
    ]
    ray: Annotated[str | None, _ray_option("run a local model on this Ray cluster", "ADDRESS")]
    ray_cores: Annotated[
        int | None,
        _ray_option("CPU cores per Ray worker without a GPU (default: 4)", "N", _POSITIVE_INTEGER),
    ]
    concurrency: Annotated[
        int | None,
        _call_option("maximum concurrent calls", "N", _POSITIVE_INTEGER, limits_calls=True),
    ]
    timeout: Annotated[
        float | None,
        _call_option(
            "timeout of one call", "SECONDS", build_number_parser(0.001, float), limits_calls=True
        ),
    ]
    retries: Annotated[
        int | None,
        Option(
            "retries after a transient error (default: 4)",
            "N",
            build_number_parser(0),
            group="http",
        ),
    ]
    base_url: Annotated[
        str | None, _api_option("base URL of the API, including /v1", "URL", changes_model=True)
    ]
    api_key_env: Annotated[
        str | None,
        _api_option("environment variable with the API key (default: OPENAI_API_KEY)", "NAME"),
    ]
    extra_body: Annotated[
        str | None,
        _api_option("extra request fields; null removes a field", "JSON", changes_model=True),
    ]
    price: Annotated[
        str | None,
        _api_option("prices per million prompt and reply tokens", "IN,OUT", limits_calls=True),
    ]
    budget: Annotated[
        float | None,
        _api_option(
            "stop before the cost exceeds this",
            "AMOUNT",
            build_number_parser(0, float),
            limits_calls=True,
        ),
    ]
    app_version: Annotated[
        str | None, _call_option("reuse an application's cached replies until this value changes")
    ]
    app_source: Annotated[
        Sequence[str] | None,
        _call_option(
            "reuse cached replies until the contents of this file or directory change",
            "PATH",
            repeatable=True,
        ),
    ]


class JudgeOptions(TypedDict, total=False):
    """The `TargetOptions` that a judge has too, with the prefix `judge_`.

    A teacher has the same ones, with the prefix `teacher_`.
    """

    judge_reasoning: str | None
    judge_reasoning_tokens: int | None
    judge_concurrency: int | None
    judge_timeout: float | None
    judge_base_url: str | None
    judge_api_key_env: str | None
    judge_extra_body: str | None
    judge_price: str | None
    judge_budget: float | None


_filter_option = partial(Option, repeatable=True)


class Selection(TypedDict, total=False):
    """The filters of a run. A case must match every filter, and any one of a filter's values."""

    level: Annotated[OneOrMany, _filter_option("only benchmarks of this level", choices=LEVELS)]
    phase: Annotated[str | None, Option("only the checks of this phase", choices=PHASES)]
    changed: Annotated[
        str | None,
        Option(
            "only benchmarks affected by changes since REF (default: HEAD)",
            "REF",
            implicit_value="HEAD",
        ),
    ]
    tag: Annotated[OneOrMany, _filter_option("only cases with this tag", "TAG")]
    category: Annotated[OneOrMany, _filter_option("only cases of this category", "NAME")]
    source: Annotated[OneOrMany, _filter_option("only cases from this source", "NAME")]
    filter: Annotated[OneOrMany, _filter_option("only cases with this filter keyword", "WORD")]
    case: Annotated[OneOrMany, _filter_option("only the case with this id", "ID")]
    include_blocked: Annotated[bool, Option("also run cases marked `block`", is_switch=True)]
    limit: Annotated[
        int | None, Option("only the first N cases of each benchmark", "N", _POSITIVE_INTEGER)
    ]


def _collect_options(typed_dict: type) -> dict[str, Option]:
    """Return the command-line option definition of each key of the TypedDict `typed_dict`.

    It is the first metadata item of the key's `Annotated` type.
    """
    return {
        option_name: annotation.__metadata__[0]
        for option_name, annotation in typed_dict.__annotations__.items()
    }


def build_role_options(role: str) -> dict[str, Option]:
    """Return the options that configure the `role` "judge" or "teacher", keyed `ROLE_OPTION`.

    They are copies of a subset of the tested model's options, such as `judge_timeout` for
    `timeout`, with new help texts.
    """
    return {
        f"{role}_{option_name}": option._replace(
            help=f"as {format_flag(option_name)}, for the {role}"
        )
        for option_name, option in TARGET_OPTIONS.items()
        if f"judge_{option_name}" in JudgeOptions.__annotations__
    }


def format_flag(option_name: str, prefix: str = "") -> str:
    """Return "--", `prefix` and `option_name`, with hyphens for underscores, as in `--base-url`."""
    return f"--{prefix}{option_name}".replace("_", "-")


TARGET_OPTIONS = {
    "model": Option(
        "ORG/NAME, a directory, python:MODULE:FUNCTION, openai:NAME, ollama/NAME, "
        "litellm:PROVIDER/NAME, http:FILE, or a name from [tool.ubench.models]"
    ),
    **_collect_options(TargetOptions),
}
MODEL_IDENTITY_OPTIONS = tuple(
    name for name, option in TARGET_OPTIONS.items() if option.changes_model
)
JUDGE_OPTIONS = {
    "judge": Option("model for judged checks: a --model value, or nli:ORG/NAME", "MODEL"),
    "user_model": Option("model that simulates the user in missions (default: the judge)", "MODEL"),
    **build_role_options("judge"),
}
SELECTION_OPTIONS = _collect_options(Selection)
EXECUTION_OPTIONS = {
    "system": Option("replace the system prompt with the contents of this file", "FILE", Path),
    "quick": Option("stop early, once the verdict is decided", is_switch=True),
    "seed": Option("seed for the case order of --quick (default: 0)", "N", int, default=0),
    "no_cache": Option("neither read nor write the reply cache", is_switch=True),
    "no_record": Option("do not store the run in the history", is_switch=True),
}
OPTION_GROUPS = {
    "model": TARGET_OPTIONS,
    "judge": JUDGE_OPTIONS,
    "selection": SELECTION_OPTIONS,
    "execution": EXECUTION_OPTIONS,
}
"""The options that `ubench run`, `ubench watch` and pytest share, by their title in the help."""
RUN_COMMAND_OPTIONS = {
    "run_id": Option("id of the run in the history", "ID"),
    "update_baseline": Option("write this run as the baseline of its gates", is_switch=True),
    "accept_regression": Option("update the baseline even if cases regressed", is_switch=True),
}

_NEGATED_SWITCHES = {"no_cache": "cache", "no_record": "record"}
_OPTIONS_BY_KEYWORD = {
    **TARGET_OPTIONS,
    **JUDGE_OPTIONS,
    **SELECTION_OPTIONS,
    **EXECUTION_OPTIONS,
    **RUN_COMMAND_OPTIONS,
    **{
        keyword: EXECUTION_OPTIONS[switch_name]
        for switch_name, keyword in _NEGATED_SWITCHES.items()
    },
    "if_exists": Option("what to do if `run_id` is taken", choices=("fail", "resume", "restart")),
}
_MODEL_KEYWORDS = ("model", "judge", "user_model")
_CALLBACK_KEYWORDS = ("progress", "on_regression")


def find_keyword_error(keyword: str, value: object) -> str | None:
    """Return why `value` is invalid for the `keyword` of `run`, or None if it is valid.

    None is always valid. Models and unknown keywords are not validated here.
    """
    from ubench_tasks.errors import format_unknown_choice

    if value is None:
        return None
    if keyword in _CALLBACK_KEYWORDS:
        if callable(value):
            return None
        return f"{keyword} must be a function, got {type(value).__name__}"
    option = _OPTIONS_BY_KEYWORD.get(keyword)
    # `open_target` validates a model, which may be an object, and the caller rejects unknown names.
    if option is None or keyword in _MODEL_KEYWORDS:
        return None
    if violated_constraint := option.find_error(value):
        return f"{keyword} {violated_constraint}"
    # Selection values are case-insensitive, so they are validated where they are applied.
    if option.choices and keyword not in SELECTION_OPTIONS and value not in option.choices:
        return format_unknown_choice(keyword, str(value), option.choices)
    return None


def validate_keywords(keywords: Mapping[str, object]) -> None:
    """Raise `UbenchError` if a value in the `keywords` of `run` or `open_target` is invalid."""
    from ubench_tasks.errors import UbenchError

    for keyword, value in keywords.items():
        if error_message := find_keyword_error(keyword, value):
            raise UbenchError(error_message)


def get_option_values(namespace: object, *tables: OptionTable, prefix: str = "") -> dict[str, Any]:
    """Return the values in the argparse `namespace` of the options in `tables`, as `run` keywords.

    The attributes of `namespace` start with `prefix`. `no_cache` and `no_record` are negated, and
    renamed to `cache` and `record`.
    """
    keywords = {
        option_name: getattr(namespace, prefix + option_name)
        for table in tables
        for option_name in table
    }
    for switch_name, keyword in _NEGATED_SWITCHES.items():
        if switch_name in keywords:
            keywords[keyword] = not keywords.pop(switch_name)
    return keywords
