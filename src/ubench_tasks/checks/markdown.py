"""The check on the Markdown elements of a reply."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from ubench_tasks.checks.base import Check, Context, passed_unless
from ubench_tasks.files.validation import ensure_list
from ubench_tasks.records import Score

if TYPE_CHECKING:
    from markdown_it.token import Token

_ELEMENTS_BY_TOKEN_TYPE = {
    "heading_open": "heading",
    "bullet_list_open": "list",
    "ordered_list_open": "list",
    "table_open": "table",
    "fence": "code",
    "code_inline": "code",
    "link_open": "link",
    "em_open": "emphasis",
    "strong_open": "emphasis",
    "blockquote_open": "quote",
}
_FENCE_LINE_COUNT = 2
_EMPTY_LIST_END = ["list_item_close", "ordered_list_close"]
_OPERAND_END = re.compile(r"[A-Za-z\d)\]]")
_OPERAND_START = re.compile(r"[A-Za-z\d($.-]")
_EXPONENT = re.compile(r"[\d(-]|[a-z]\b", re.ASCII)
_ElementNames = Annotated[
    list[Literal["any", "heading", "list", "table", "code", "link", "emphasis", "quote"]],
    BeforeValidator(ensure_list),
]


class MarkdownCheck(Check):
    """Passes if the reply has and lacks the named Markdown elements, and closes its code fences."""

    serialized_name = "Markdown"
    has: _ElementNames = []
    lacks: _ElementNames = []

    shorthand = "has"
    object_reading = "answer"

    def score(self, context: Context) -> Score:
        """Pass if the reply in `context` has the required Markdown elements, and no forbidden one.

        The option `has` lists the former, such as "heading" or "table", and the option `lacks` the
        latter. Without either, at least one element is required. An unclosed code fence always
        fails.
        """
        from markdown_it import MarkdownIt

        blocks = MarkdownIt("commonmark").enable("table").parse(context.output + "\n")
        present_elements = _find_elements(blocks)
        required_elements: Sequence[str] = self.has if self.has or self.lacks else ["any"]
        reasons = [
            f"the reply is missing {_describe_element(element)}"
            for element in required_elements
            if element not in present_elements
        ]
        reasons += [
            f"it has {_describe_element(element)}"
            for element in self.lacks
            if element in present_elements
        ]
        reasons += ["a code fence is not closed" for block in blocks if _is_unclosed_fence(block)]
        return passed_unless("; ".join(reasons))


def _find_elements(blocks: Sequence[Token]) -> set[str]:
    """Return the Markdown element names, such as "heading" or "list", in the tokens `blocks`.

    Inline tokens are included. A non-empty result also has "any".
    """
    elements = {
        _ELEMENTS_BY_TOKEN_TYPE[token.type]
        for tokens in (blocks, *(block.children or () for block in blocks))
        for index, token in enumerate(tokens)
        if token.type in _ELEMENTS_BY_TOKEN_TYPE and not _is_plain_notation(tokens, index)
    }
    return elements | {"any"} if elements else elements


def _is_plain_notation(tokens: Sequence[Token], index: int) -> bool:
    """Return whether `tokens[index]` opens an element that the reply wrote as maths or code.

    CommonMark parses emphasis in "2*3*4" and "x**2 + y**2", a link in "handlers[0](event)", and an
    empty list in "42.".
    """
    token = tokens[index]
    if token.type == "ordered_list_open":
        return [item.type for item in tokens[index + 2 : index + 4]] == _EMPTY_LIST_END
    if not index or tokens[index - 1].type != "text":
        return False
    if not _OPERAND_END.fullmatch(tokens[index - 1].content[-1:]):
        return False
    if token.type == "link_open":
        return str(token.attrs["href"]).isidentifier() and tokens[index + 1].content.isdigit()
    if token.type == "strong_open":
        return bool(_EXPONENT.match(tokens[index + 1].content))
    return token.type == "em_open" and bool(_OPERAND_START.match(tokens[index + 1].content))


def _describe_element(element_name: str) -> str:
    """Return "the Markdown element NAME" for `element_name`, or "Markdown" if it is "any"."""
    return "Markdown" if element_name == "any" else f"the Markdown element {element_name}"


def _is_unclosed_fence(token: Token) -> bool:
    """Return whether `token` is a fenced code block that ends without its closing fence."""
    if token.type != "fence" or token.map is None:
        return False
    start_line, end_line = token.map
    return end_line - start_line < token.content.count("\n") + _FENCE_LINE_COUNT
