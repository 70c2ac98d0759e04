"""Introspection of a user's function: its parameters, its file and its fingerprint."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

type UserFunction = Callable[..., object]


def list_parameter_names(function: UserFunction) -> list[str]:
    """Return the parameter names of `function`; none for a built-in without a signature."""
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        return []


def is_async_callable(function: UserFunction) -> bool:
    """Return whether `function`, or its `__call__`, is a coroutine function or async generator."""
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, function.__call__)  # type: ignore[operator]
    )


def find_definition_file(function: UserFunction) -> Path | None:
    """Return the file that defines `function` or its class, or None if it is built in.

    A partial function and decorators are unwrapped. The path is absolute.
    """
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    with suppress(TypeError, OSError):
        is_instance = not (inspect.isroutine(function) or inspect.isclass(function))
        return Path(inspect.getfile(type(function) if is_instance else function)).absolute()
    return None


def compute_fingerprint(function: UserFunction) -> str:
    """Return text that distinguishes `function` from others of its name, for the cache key.

    For a lambda, a closure or a notebook's function, it has the bytecode, names, and primitive
    constants, defaults and captured values. A partial function adds its primitive arguments. It is
    empty for a top-level function in a file, and for any other kind of callable.
    """
    if isinstance(function, partial):
        bound_arguments = [*function.args, *function.keywords.values()]
        return compute_fingerprint(function.func) + _serialize_primitives(bound_arguments)
    if not inspect.isfunction(function):
        return ""
    code = function.__code__
    if "<" not in function.__qualname__ and Path(code.co_filename).is_file():
        return ""
    bound_values = list(function.__defaults__ or ())
    for closure_cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not assigned yet
            bound_values.append(closure_cell.cell_contents)
    return _serialize_primitives([code.co_code, *code.co_names, *code.co_consts, *bound_values])


def _serialize_primitives(values: Iterable[object]) -> str:
    """Return the `repr` of the strings, numbers and callables' names in `values`, in ASCII.

    Bytes count as strings, and all other values are omitted. The result is the text of one list.
    """
    named_values = (
        getattr(value, "__qualname__", None) if callable(value) else value for value in values
    )
    return ascii([value for value in named_values if isinstance(value, str | bytes | int | float)])
