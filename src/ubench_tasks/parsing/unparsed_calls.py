"""Detects a tool call that is left in a reply's text, in a format that no parser here knows.

Formats differ in their delimiters, but each either has markup that announces a call, or puts the
tool's name into a syntactic position that prose does not use.
"""

import re
from functools import lru_cache

from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.tool_calls import ToolSchemas

_CALL_NOUN = r"(?:(?:tool|function|func|fn)[_\u2581 -]?(?:calls?|use|code|request)|use_\w{0,9}tool)"
_CALL_MARKUP_BY_TRIGGER = {
    # A tag or a special token, with or without a namespace
    "<": rf"<[|\uff5c]?(?:\w{{1,20}}:|start_)?(?:{_CALL_NOUN}|(?:invoke|tool|function) name ?=)",
    "[": rf"\[{_CALL_NOUN}[\]:]",
    # The language of a code fence
    "```": rf"```(?:{_CALL_NOUN}|tool\b)",
    # A JSON key with a value that is not empty
    '":': rf'"{_CALL_NOUN}": ?[\[{{]\s*+[^\]}}]',
    # A JSON object with a name and arguments, whichever tool it names
    '"name"': r'"name": ?"[\w.-]{1,64}",\s*+"(?:arguments|parameters|args|input)": ?[{"]',
    # The recipient of a message in the Harmony format
    " to=": r"(?:commentary|analysis|assistant) to=\w",
    # ReAct
    "Action Input": r"Action Input\**:",
}
_CALL_MARKUP = [
    (trigger, re.compile(pattern, re.IGNORECASE))
    for trigger, pattern in _CALL_MARKUP_BY_TRIGGER.items()
]
_CONTEXT_LENGTH = 80
"""The number of characters on each side of a tool's name that are examined."""
_NAMESPACE = r"(?:\w+[.:/])?"
_TOOL_SELECTOR = re.compile(
    r"(?i)(?:(?:\b|_)(?:tool|function|action|call|command|method|recipient|name)(?:_?name)?[\"'*]*+"
    rf" ?[:=>][\s\"'`*\[]*+|\bto=|</?|>>> ?){_NAMESPACE}\Z"
)
"""Precedes the name as the value of a field such as `"tool":` or `Action:`, or as a tag."""
_VALUE_END = re.compile(r"[\"'`<>(\[{/]|\**[ \t]*(?:[\r\n,}]|\Z)| \w+=")
_COMMAND_PREFIX = re.compile(
    r"(?i)(?:(?:\A|\n)(?:(?:tool|action|call|command|function):[ *]*|[@/!]|\$ )|\[|\{\{)\Z"
)
"""Precedes the name of a command whose arguments are plain text, as in "Action: weather Paris"."""
_URL_START = re.compile(r"https?://[\w./-]*+\Z")
_LINK_TEXT_END = re.compile(r"[^\[\]]*+\]\(| [\w ]++\]")
_ARGUMENTS = re.compile(
    r"\((?!e?s\)|[\w, ]++\)`)"  # in parentheses, but no plural and no signature in a code span
    r"| (?:--[a-z]|-[a-z]\b)"  # as options
    r"|[\"'`]?[ :]*+\s*+(?:```\w*+\s*+)?\{\s*+(?:[\"'}]|\w++ ?[:=])"  # as an object
)


@lru_cache(maxsize=1024)
def _compile_parameter_pattern(parameter_names: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern for one of `parameter_names` as the key of an argument."""
    name = f"(?:{'|'.join(map(re.escape, parameter_names)) or '(?!)'})"
    return re.compile(
        rf"\b{name} ?=|[\"']{name}[\"'] ?:|<{name}>|--{name}\b|\A:?[ \t]*\n[ \t]*{name}:"
    )


def has_unparsed_call(text: str, tool_schemas: ToolSchemas) -> bool:
    """Return whether `text` has the markup of a tool call, or calls a tool in `tool_schemas`.

    A tool that is only mentioned, as in "I can use `weather` for that", is not called.
    """
    if any(trigger in text and pattern.search(text) for trigger, pattern in _CALL_MARKUP):
        return True
    for tool_name, schema in tool_schemas.items():
        if tool_name not in text:
            continue
        parameter_names = tuple(get_at_path(schema, "properties", None) or ())
        name_regex = rf"(?<![A-Za-z\d_]){re.escape(tool_name)}(?![A-Za-z\d_])"
        if any(_is_call(match, parameter_names) for match in re.finditer(name_regex, text)):
            return True
    return False


def _is_call(name_match: re.Match[str], parameter_names: tuple[str, ...]) -> bool:
    """Return whether the tool's name at `name_match` is called, with any of `parameter_names`."""
    start, end = name_match.span()
    preceding_text = name_match.string[max(start - _CONTEXT_LENGTH, 0) : start]
    following_text = name_match.string[end : end + _CONTEXT_LENGTH]
    if _URL_START.search(preceding_text):
        return False
    if _ARGUMENTS.match(following_text):
        return True
    if _VALUE_END.match(following_text) and _TOOL_SELECTOR.search(preceding_text):
        return True
    if _COMMAND_PREFIX.search(preceding_text) and not _LINK_TEXT_END.match(following_text):
        return True
    return bool(_compile_parameter_pattern(parameter_names).search(following_text))
