"""The `python` check, which calls a user's function, and the decorator `@check`."""

import ast
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from pathlib import Path
from types import CodeType
from typing import Any, get_args, overload

from pydantic import PrivateAttr

from ubench_tasks.checks.base import Context
from ubench_tasks.checks.exceptions import is_failed_assertion
from ubench_tasks.checks.numeric import NumericCheck
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files import project
from ubench_tasks.records import Case, Score, hash_json
from ubench_tasks.records.evidence import Evidence
from ubench_tasks.user_code.import_graph import find_imported_files
from ubench_tasks.user_code.imports import get_module_name, import_function
from ubench_tasks.user_code.isolation import isolate_user_code

_CONTEXT_PARAMETERS = ("prompt", "input", "output", "expected", "case", "reply", "passages")
"""The parameters that a check function may have. Each is an attribute of `Context`."""


@dataclass(frozen=True)
class CheckFunction:
    """A function decorated with `@check`, with the decorator's options. It remains callable."""

    function: Callable[..., object]
    numeric: bool
    requires: Collection[Evidence] | None = None

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        """Call the undecorated function with `arguments` and `keywords`, and return its result."""
        return self.function(*arguments, **keywords)


type _CheckDecorator = Callable[[Callable[..., object]], CheckFunction]


@overload
def check(function: Callable[..., object], /) -> CheckFunction: ...
@overload
def check(
    *, numeric: bool = False, requires: Collection[Evidence] | None = None
) -> _CheckDecorator: ...
def check(
    function: Callable[..., object] | None = None,
    /,
    *,
    numeric: bool = False,
    requires: Collection[Evidence] | None = None,
) -> CheckFunction | _CheckDecorator:
    """Declare `function` as a check, which a benchmark names as `python: MODULE:FUNCTION`.

    Args:
        function: Takes any of `prompt`, `input`, `output`, `expected`, `case`, `reply` and
            `passages`. Returns its value, alone or in a pair with a reason.
        numeric: Whether the value is a number instead of a bool.
        requires: The evidence without which the check's gates cannot pass. The default is
            `tool_calls` if `function` reads `reply.tool_calls`.
    """
    if function is None:
        return lambda function: CheckFunction(function, numeric, requires)
    return CheckFunction(function, numeric, requires)


def _iter_referenced_names(code: CodeType) -> Iterator[str]:
    """Yield the global names, attribute names and string constants in `code` and nested code."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_referenced_names(constant)
        elif isinstance(constant, str):  # It may be an argument of `getattr`.
            yield constant


def _uses_attribute(function: Callable[..., object], attribute_name: str) -> bool:
    """Return whether the code of `function` mentions `attribute_name`, as a name or a string.

    Functions of the user's project that it refers to are searched too, transitively.
    """
    pending_functions = [function]
    visited_functions = set()
    project_root = project.find_root()
    while pending_functions:
        function = inspect.unwrap(pending_functions.pop())
        if not inspect.isfunction(function) or function in visited_functions:
            continue
        visited_functions.add(function)
        referenced_names = set(_iter_referenced_names(function.__code__))
        if attribute_name in referenced_names:
            return True
        referenced_values = [function.__globals__.get(name) for name in referenced_names]
        namespaces = [
            vars(value)
            for value in referenced_values
            if inspect.ismodule(value) or inspect.isclass(value)
        ]
        referenced_values += [
            namespace.get(name) for namespace in namespaces for name in referenced_names
        ]
        for callee in filter(inspect.isfunction, referenced_values):
            source_path = Path(callee.__code__.co_filename)
            is_in_project = (
                source_path.is_relative_to(project_root)
                and "site-packages" not in source_path.parts
            )
            if is_in_project or callee.__module__ == function.__module__:
                pending_functions.append(callee)
    return False


def _select_context_parameters(function: Callable[..., object], source_location: str) -> list[str]:
    """Return the parameter names of `function` that are attributes of `Context`, such as `output`.

    Raise `UbenchError` at `source_location` if any other parameter has no default.
    """
    parameters = inspect.signature(function).parameters
    for parameter_name, parameter in parameters.items():
        if parameter_name not in _CONTEXT_PARAMETERS and parameter.default is parameter.empty:
            raise UbenchError(
                format_unknown_choice("parameter", parameter_name, _CONTEXT_PARAMETERS),
                source_location,
            )
    return [name for name in parameters if name in _CONTEXT_PARAMETERS]


class PythonCheck(NumericCheck):
    """Scores a reply with `function`, which is MODULE:FUNCTION and decorated with `@check`."""

    serialized_name = "Python"
    function: str
    _check_function: CheckFunction = PrivateAttr()
    _code_hash: str = PrivateAttr()
    _parameter_names: list[str] = PrivateAttr()
    _requirements: set[Evidence] = PrivateAttr(default_factory=set)

    shorthand = "function"
    is_fraction = False

    @classmethod
    def get_default_name(cls, kind: str, options: Mapping[str, object]) -> str:
        """Return the function's name from `options`, without its module and outer underscores."""
        function_name = str(options.get("function", kind)).rpartition(":")[2]
        return function_name.strip("_").replace(".", "_")

    def load_resources(self, directory: Path, source_location: str) -> list[Path]:
        """Import and validate the check function; return its file and the project files it imports.

        The module is searched for in `directory`, then in the project root. The function is stored
        with a hash of its source. Raise `UbenchError` at `source_location` if it is not decorated
        with `@check`, or does not fit the options.
        """
        check_function = import_function(
            self.function, directory, project.find_root(), location=source_location
        )
        if not isinstance(check_function, CheckFunction):
            raise UbenchError(f"decorate {self.function} with @ubench_tasks.check", source_location)
        if self.has_bounds and not check_function.numeric:
            message = f"`min` and `max` require {self.function} to have @check(numeric=True)"
            raise UbenchError(message, source_location)
        self._check_function = check_function
        self._parameter_names = _select_context_parameters(check_function.function, source_location)
        self._requirements = self._read_requirements(source_location)
        source_path = Path(inspect.getfile(inspect.unwrap(check_function.function)))
        self._code_hash = hash_json(ast.unparse(ast.parse(source_path.read_bytes())))
        # The named module differs from the defining one if it re-exports the function.
        module_path = Path(inspect.getfile(sys.modules[get_module_name(self.function)]))
        return [
            dependency_path
            for entry_path in {source_path, module_path}
            for dependency_path in (entry_path, *find_imported_files(entry_path))
        ]

    def _read_requirements(self, source_location: str) -> set[Evidence]:
        """Return what the function needs from a target, as declared by `@check(requires=...)`.

        Without a declaration, that is "tool_calls" if its code uses them. An unknown name raises
        `UbenchError` at `source_location`.
        """
        declared_evidence = self._check_function.requires
        if declared_evidence is None:
            uses_tool_calls = "reply" in self._parameter_names and _uses_attribute(
                self._check_function.function, "tool_calls"
            )
            return {"tool_calls"} if uses_tool_calls else set()
        requirements: set[Any] = (
            {declared_evidence} if isinstance(declared_evidence, str) else set(declared_evidence)
        )
        valid_evidence = get_args(Evidence.__value__)
        if unknown_names := requirements.difference(valid_evidence):
            message = format_unknown_choice(
                "evidence", min(map(str, unknown_names)), valid_evidence
            )
            raise UbenchError(f"`requires` of {self.function}: {message}", source_location)
        return requirements

    def get_requirements(self) -> set[Evidence]:
        """Return what a target must supply, such as "tool_calls", for the function and options."""
        return super().get_requirements() | self._requirements

    def build_definition(self) -> dict[str, object]:
        """Return the check's kind and options, plus "code": a hash of the function's module.

        Scores are comparable between runs only if this is equal. The hash ignores formatting and
        comments.
        """
        return super().build_definition() | {"code": self._code_hash}

    @property
    def numeric(self) -> bool:
        """Whether the function is declared numeric, and neither `min` nor `max` is set."""
        return self._check_function.numeric and not self.has_bounds

    @property
    def bounded(self) -> bool:
        """Whether scores are pass/fail. The range of a user's number is unknown."""
        return not self.numeric

    def accepts_refusal(self, case: Case) -> bool:
        """Return whether `case` has no expected answer, so that the function scores a refusal."""
        return case.answer is None

    def measure_reply(self, context: Context) -> float | Score:
        """Call the user's function with the values it takes from `context`; return its result.

        The result is a score, or a number that is yet to be compared with `min` and `max`. A failed
        assertion in a pass/fail function is a failing score; other exceptions propagate.
        """
        check_function = self._check_function
        try:
            arguments = {name: getattr(context, name) for name in self._parameter_names}
            with isolate_user_code():
                return_value = check_function(**arguments)
        except BaseException as error:
            if check_function.numeric or not is_failed_assertion(error):
                raise
            return Score(False, str(error) or "an assertion failed")
        return self._convert_return_value(return_value, check_function.numeric)

    def _convert_return_value(self, return_value: object, is_numeric: bool) -> float | Score:
        """Convert `return_value`, a value or a (value, reason) pair, to a score.

        The value must be a finite number if `is_numeric`, and a bool otherwise; anything else gives
        an error score. A number is returned as it is if the check has `min` or `max`.
        """
        value = return_value
        reason = ""
        if isinstance(return_value, tuple) and len(return_value) == 2:
            value, reason = return_value
        if hasattr(value, "item"):  # A NumPy or torch scalar.
            value = value.item()
        if isinstance(value, bool) and not is_numeric:
            default_reason = "" if value else "it returned False"
            return Score(value, str(reason) or default_reason)
        if is_numeric and isinstance(value, Real) and isfinite(value):
            return float(value) if self.has_bounds else Score(float(value), str(reason))
        expected_type = "a finite number" if is_numeric else "a bool"
        return Score(None, f"the check returned {value!r}, not {expected_type}")
