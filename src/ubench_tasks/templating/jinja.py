"""A Jinja sandbox whose templates end within a timeout and a size limit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import Any

from jinja2 import StrictUndefined, Template, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

RENDER_TIMEOUT = 5.0
MAX_RENDERED_CHARACTERS = 64_000_000
_MAX_INTEGER_BITS = 100_000
_LOOP_FILTER = "_check_each_iteration"
_DEADLINE = ContextVar("deadline", default=inf)


class LimitedSandbox(ImmutableSandboxedEnvironment):
    """Checks the deadline of `render_jinja_template` at each loop iteration and call."""

    intercepted_binops = frozenset(("*", "**"))

    def __init__(self, finalize: Callable[[object], object] | None = None) -> None:
        """Create a sandbox that rejects undefined variables.

        `finalize` converts the value of each expression before it is printed.
        """
        super().__init__(undefined=StrictUndefined, finalize=finalize)
        self.filters[_LOOP_FILTER] = _check_each_iteration

    def compile_template(self, template_source: str) -> Template:
        """Compile `template_source`, with a deadline check added to each of its loops."""
        syntax_tree = self.parse(template_source)
        for loop in list(syntax_tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, _LOOP_FILTER, [], [], None, None)
            loop.iter.set_lineno(loop.lineno).set_environment(self)
        return self.from_string(syntax_tree)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Call `function` for a template, or raise `TimeoutError` if its deadline has passed."""
        _check_deadline()
        return super().call(context, function, *arguments, **keywords)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Return `left * right` or `left ** right`, as selected by `operator`.

        Raise `OverflowError` beforehand if the result would be too large, since the computation
        cannot be interrupted.
        """
        if isinstance(left, int) and isinstance(right, int):
            bit_count = left.bit_length() + right.bit_length()
            if operator == "**":
                bit_count = (left.bit_length() - 1) * right
            if bit_count > _MAX_INTEGER_BITS:
                raise OverflowError(f"the result of {operator} exceeds {_MAX_INTEGER_BITS:,} bits")
        for sequence, count in ((left, right), (right, left)):
            if isinstance(sequence, Sized) and isinstance(count, int):
                _check_size(len(sequence) * count)
        return super().call_binop(context, operator, left, right)


def render_jinja_template(template: Template, variables: Mapping[str, object]) -> str:
    """Render `template`, compiled by a `LimitedSandbox`, with `variables`.

    Raise `TimeoutError` or `OverflowError` if it exceeds a limit.
    """
    deadline_token = _DEADLINE.set(monotonic() + RENDER_TIMEOUT)
    try:
        chunks = []
        character_count = 0
        for chunk in template.generate(variables):
            chunks.append(chunk)
            character_count += len(chunk)
            _check_size(character_count)
        return "".join(chunks)
    finally:
        _DEADLINE.reset(deadline_token)


def _check_each_iteration[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield each of `items`, after checking the deadline."""
    for item in items:
        _check_deadline()
        yield item


def _check_deadline() -> None:
    """Raise `TimeoutError` if the current rendering has passed its deadline."""
    if monotonic() > _DEADLINE.get():
        raise TimeoutError(f"rendering took longer than {RENDER_TIMEOUT:g} s")


def _check_size(character_count: int) -> None:
    """Raise `OverflowError` if `character_count` exceeds the limit on rendered text."""
    if character_count > MAX_RENDERED_CHARACTERS:
        raise OverflowError(f"the text exceeds {MAX_RENDERED_CHARACTERS:,} characters")
