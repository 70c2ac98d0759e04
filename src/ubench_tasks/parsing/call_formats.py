"""Derives a model's tool-call format from rendered sample calls, and parses replies by it.

Any format is a sequence of names, keys and values with fixed text between them. The samples have
placeholders, so the text between two placeholders is the delimiter for that transition.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

from ubench_tasks.parsing.argument_values import LiteralScanner, build_object, parse_bare_value
from ubench_tasks.parsing.json_values import parse_json_prefix
from ubench_tasks.parsing.tool_calls import (
    ParsedCall,
    TextAndCalls,
    ToolSchemas,
    build_malformed_call,
    split_calls,
)

SAMPLE_NAME, SECOND_SAMPLE_NAME = "xnamex", "xsecondnamex"
SAMPLE_KEY, SECOND_SAMPLE_KEY, SAMPLE_STRING_KEY = "xkeyax", "xkeybx", "xkeycx"
SAMPLE_STRING_VALUE = "xvaluex"
_NUMBER, _SECOND_NUMBER = 731001, 731002

_TAG = re.compile(r"<[^<>\n]+>|\[/?[A-Z_]+\]")
_ATOM = re.compile(rf"{_TAG.pattern}|\w+|\s+|.", re.DOTALL)
"""The units in which delimiters are compared: tags, words, whitespace and single characters."""
_VARIABLE_PART = re.compile(
    rf"({SAMPLE_NAME}|{SECOND_SAMPLE_NAME}|call[0-9]{{5}}|(?<![a-zA-Z])[0-9]+)"
)
_IDENTIFIER = r"[\w.-]+"
_KEY = r"""[^\s<>"'=:,(){}\[\]]+(?: [^\s<>"'=:,(){}\[\]]+)*?"""

type _ValueSyntax = Literal["json", "literal", "bare"]
type CallRenderer = Callable[[Sequence[ParsedCall]], str]
"""Returns the text of an assistant turn that makes these calls, and "" if it cannot."""


@dataclass(frozen=True)
class _Transitions:
    """What may follow a name or a value. It matches the next `key`, the next `name`, or the end."""

    pattern: re.Pattern[str]
    padding: str
    """The whitespace that the template writes first, which is no part of a bare value."""


@dataclass(frozen=True)
class CallFormat:
    """The delimiters of one model's tool calls."""

    start_regex: str
    """A regular expression for the text before the first call's name."""
    marker: str
    """A tag that occurs only in calls, or "" if the format has none."""
    accepts_any_name: bool
    """False if `start_regex` is so short that only an offered tool's name indicates a call."""
    after_name: _Transitions
    after_value: _Transitions
    value_syntax: _ValueSyntax
    string_delimiter: str

    def split_calls(self, text: str, tool_schemas: ToolSchemas) -> TextAndCalls:
        """Return the prose of the reply `text`, and its tool calls. A malformed call has no name.

        Calls in this model's format or in a common one are recognized. `tool_schemas` has the
        parameter schema of each offered tool, by name.
        """
        offered_regex = (
            "|".join(map(re.escape, sorted(tool_schemas, key=len, reverse=True))) or "(?!)"
        )
        name_regex = _IDENTIFIER if self.accepts_any_name else offered_regex
        start_pattern = re.compile(rf"{self.start_regex}(?P<name>{name_regex})")
        prose_segments = []
        calls = []
        parsed_end = search_index = 0
        while start_match := start_pattern.search(text, search_index):
            try:
                section_calls, search_index = self._parse_section(text, start_match, tool_schemas)
            except ValueError:
                # Bare values were searched to the end of `text`; doing so again is quadratic.
                if self.value_syntax == "bare" and self.after_name.pattern.match(
                    text, start_match.end()
                ):
                    break
                search_index = start_match.end()
                continue
            preceding_text = text[parsed_end : start_match.start()]
            remainder_prose, remainder_calls = self._split_remainder(
                preceding_text, start_pattern, tool_schemas
            )
            prose_segments.append(remainder_prose)
            calls += [*remainder_calls, *section_calls]
            parsed_end = search_index
        remainder_prose, remainder_calls = self._split_remainder(
            text[parsed_end:], start_pattern, tool_schemas
        )
        return "".join([*prose_segments, remainder_prose]).strip(), calls + remainder_calls

    def _split_remainder(
        self, text: str, start_pattern: re.Pattern[str], tool_schemas: ToolSchemas
    ) -> TextAndCalls:
        """Return the prose and tool calls of `text`, which has no valid call in this format.

        Calls in common formats are parsed. The rest becomes one malformed call from this format's
        call tag, or from a `start_pattern` match that begins a call of a tool in `tool_schemas`.
        """
        prose, calls = split_calls(text, tool_schemas)
        if self.marker and self.marker in prose:
            prose, _, malformed_text = prose.partition(self.marker)
            return prose, [*calls, build_malformed_call(malformed_text)]
        for start_match in start_pattern.finditer(prose):
            transition = self.after_name.pattern.match(prose, start_match.end())
            if start_match["name"] in tool_schemas and transition:
                malformed_text = prose[start_match.start() :]
                return prose[: start_match.start()], [*calls, build_malformed_call(malformed_text)]
        return prose, calls

    def _parse_section(
        self, text: str, start_match: re.Match[str], tool_schemas: ToolSchemas
    ) -> tuple[list[ParsedCall], int]:
        """Return the consecutive calls that begin at `start_match`, and the index after them.

        Each tool call in `text` gives a name and arguments, typed by `tool_schemas`. Raise a
        ValueError if one is malformed or unterminated.
        """
        calls: list[ParsedCall] = []
        tool_name = start_match["name"]
        arguments: list[tuple[str, Any]] = []
        transition = self.after_name.pattern.match(text, start_match.end())
        while transition:
            if transition["key"]:
                value, next_transition = self._parse_value(
                    text, transition, tool_schemas.get(tool_name)
                )
                arguments.append((transition["key"], value))
                transition = next_transition
                continue
            calls.append({"name": tool_name, "arguments": build_object(arguments)})
            if not transition["name"]:
                return calls, transition.end()
            tool_name = transition["name"]
            arguments = []
            transition = self.after_name.pattern.match(text, transition.end())
        raise ValueError(f"the call of {tool_name} does not end as the format requires")

    def _parse_value(
        self, text: str, key_match: re.Match[str], parameters: Any
    ) -> tuple[Any, re.Match[str] | None]:
        """Parse the tool argument after `key_match`; return it and the next delimiter's match.

        The match is None if no valid delimiter follows. An unquoted value is typed by the schema
        `parameters`, and is None without a delimiter. An invalid JSON or Python literal raises a
        ValueError.
        """
        value_start = key_match.end()
        pattern = self.after_value.pattern
        if self.value_syntax == "json":
            value_text = text[value_start:].lstrip()
            value, value_length = parse_json_prefix(value_text)
            return value, pattern.match(text, len(text) - len(value_text) + value_length)
        if self.value_syntax == "literal":
            scanner = LiteralScanner(text, value_start, self.string_delimiter)
            return scanner.read_value(), pattern.match(text, scanner.index)
        if not (transition := pattern.search(text, value_start)):
            return None, None
        value_text = text[value_start : transition.start()].removesuffix(self.after_value.padding)
        if key_match["is_string"] is not None:
            return value_text, transition
        return parse_bare_value(value_text, parameters, key_match["key"]), transition


def derive_call_format(render_calls: CallRenderer, plain_turn: str) -> CallFormat | None:
    """Infer the delimiters of a chat template's tool calls, by rendering sample calls.

    `render_calls` returns the assistant turn for a list of calls. Return None if it omits a name,
    key or value, or reorders them. `plain_turn` is a rendered turn without calls: none of its tags
    can mark a call.
    """

    def split_sample(calls: Sequence[ParsedCall], *placeholders: object) -> list[str]:
        """Render `calls`, and return the text around each of `placeholders`."""
        return _split_at_placeholders(render_calls(calls), list(map(str, placeholders)))

    numeric_call = {
        "name": SAMPLE_NAME,
        "arguments": {SAMPLE_KEY: _NUMBER, SECOND_SAMPLE_KEY: _SECOND_NUMBER},
    }
    string_call = {"name": SAMPLE_NAME, "arguments": {SAMPLE_STRING_KEY: SAMPLE_STRING_VALUE}}
    empty_call, second_call = (
        {"name": name, "arguments": {}} for name in (SAMPLE_NAME, SECOND_SAMPLE_NAME)
    )
    try:
        start_text, name_to_key, key_to_value, value_to_key, _, value_to_end = split_sample(
            [numeric_call], SAMPLE_NAME, SAMPLE_KEY, _NUMBER, SECOND_SAMPLE_KEY, _SECOND_NUMBER
        )
        _, key_to_string, _ = split_sample([string_call], SAMPLE_STRING_KEY, SAMPLE_STRING_VALUE)
        _, name_to_end = split_sample([empty_call], SAMPLE_NAME)
    except ValueError:
        return None
    try:
        _, value_to_name, _ = split_sample(
            [numeric_call, second_call], _SECOND_NUMBER, SECOND_SAMPLE_NAME
        )
        _, name_to_name, _ = split_sample(
            [empty_call, second_call], SAMPLE_NAME, SECOND_SAMPLE_NAME
        )
    except ValueError:  # the template takes one call in a turn
        value_to_name = name_to_name = ""

    quote = key_to_string.removeprefix(key_to_value) if key_to_value in key_to_string else ""
    is_bare = not quote
    value_syntax: _ValueSyntax = "literal"
    if is_bare:
        value_syntax = "bare"
    elif quote == '"' and key_to_value.startswith('"'):
        value_syntax = "json"
    key_suffix = _build_key_suffix(key_to_value, key_to_string if is_bare else key_to_value)
    start_regex, marker = _build_start_regex(start_text, plain_turn)
    return CallFormat(
        start_regex=start_regex,
        marker=marker,
        accepts_any_name=bool(marker or re.search(r"\w", start_text)),
        after_name=_build_transitions(name_to_key, name_to_name, name_to_end, key_suffix),
        after_value=_build_transitions(
            value_to_key, value_to_name, value_to_end, key_suffix, is_searched=is_bare
        ),
        value_syntax=value_syntax,
        string_delimiter="" if quote in ("'", '"') else quote,
    )


def remove_common_affixes(text: str, prefix_text: str, suffix_text: str) -> str:
    """Strip from `text` its common prefix with `prefix_text` and common suffix with `suffix_text`.

    They are compared in complete tags, words, runs of whitespace and other single characters.
    """
    atoms = _ATOM.findall(text)
    atoms = atoms[_count_common_atoms(atoms, _ATOM.findall(prefix_text)) :]
    suffix_length = _count_common_atoms(atoms[::-1], _ATOM.findall(suffix_text)[::-1])
    return "".join(atoms[: len(atoms) - suffix_length])


def _count_common_atoms(left_atoms: Sequence[str], right_atoms: Sequence[str]) -> int:
    """Return the number of leading items that `left_atoms` and `right_atoms` have in common."""
    return len(
        list(takewhile(lambda pair: pair[0] == pair[1], zip(left_atoms, right_atoms, strict=False)))
    )


def _split_at_placeholders(text: str, placeholders: Sequence[str]) -> list[str]:
    """Return the text around the last occurrence of each placeholder, or raise a ValueError."""
    segments = []
    for placeholder in reversed(placeholders):
        index = text.rindex(placeholder)
        segments.append(text[index + len(placeholder) :])
        text = text[:index]
    return [text, *reversed(segments)]


def _split_atoms(delimiter: str) -> list[str]:
    """Split `delimiter` into tags, words and other single characters, and drop its whitespace."""
    return [atom for atom in _ATOM.findall(delimiter) if not atom.isspace()]


def _build_atom_pattern(atom: str) -> str:
    """Return a regular expression for the tag or word `atom`; ids, numbers and names may vary."""
    segments = _VARIABLE_PART.split(atom)
    return "".join(
        (r"[0-9]+" if segment.isdecimal() else r"[\w.:-]+") if index % 2 else re.escape(segment)
        for index, segment in enumerate(segments)
    )


def _build_pattern(atoms: Sequence[str]) -> str:
    """Return a regular expression for the tags or words `atoms`, with optional whitespace."""
    return r"\s*+".join(map(_build_atom_pattern, atoms))


def _build_start_regex(start_text: str, plain_turn: str) -> tuple[str, str]:
    """Return a regular expression for `start_text`, which precedes a call's name, and its marker.

    The marker is its last tag that does not occur in `plain_turn`, a turn without calls, or else
    "". Everything before the marker is optional.
    """
    atoms = _split_atoms(start_text)
    marker_indices = [
        index
        for index, atom in enumerate(atoms)
        if _TAG.fullmatch(atom) and atom not in plain_turn and not _VARIABLE_PART.search(atom)
    ]
    required_index = max(marker_indices, default=0)
    pattern = ""
    for atom in atoms[:required_index]:
        pattern = rf"(?:{pattern}{_build_atom_pattern(atom)}\s*+)?"
    pattern += _build_pattern(atoms[required_index:])
    if marker_indices or (atoms and start_text[-1].isspace()):
        pattern += r"\s*+"
    return pattern, atoms[required_index] if marker_indices else ""


def _build_key_suffix(key_to_value: str, key_to_string: str) -> str:
    """Return a regular expression for the text between an argument's key and its value.

    `key_to_value` is that text before a number, and `key_to_string` before a string. If they
    differ, the group `is_string` matches the latter.
    """

    def build_alternative(delimiter: str) -> str:
        """Return the regular expression for the key-to-value `delimiter`."""
        padding = delimiter.removeprefix(delimiter.rstrip())
        atoms = _split_atoms(delimiter)
        if not atoms:
            return re.escape(delimiter)
        return rf"\s*+{_build_pattern(atoms)}(?:{re.escape(padding)})?"

    declared_regex = "(?!)" if key_to_string == key_to_value else build_alternative(key_to_string)
    return f"(?:(?P<is_string>{declared_regex})|{build_alternative(key_to_value)})"


def _build_transitions(
    to_key: str, to_name: str, to_end: str, key_suffix: str, is_searched: bool = False
) -> _Transitions:
    """Compile a pattern for what may follow a tool name or an argument value.

    That is `to_key` with a key and `key_suffix`, `to_name` with the next call's name, or `to_end`.
    With `is_searched`, the pattern does not begin with whitespace, which may belong to a value.
    """

    def build_delimiter(delimiter: str) -> str:
        """Return the regular expression for `delimiter`, with flexible whitespace."""
        if atoms := _split_atoms(delimiter):
            return rf"{leading_regex}{_build_pattern(atoms)}\s*+"
        return re.escape(delimiter)

    leading_regex = "" if is_searched else r"\s*+"
    end_atoms = _split_atoms(to_end)
    first_tag_index = next(
        (index for index, atom in enumerate(end_atoms) if _TAG.fullmatch(atom)), len(end_atoms)
    )
    # What also precedes a next call closes this one. The rest closes the section, or ends the turn.
    closing_length = max(_count_common_atoms(end_atoms, _split_atoms(to_name)), first_tag_index, 1)
    end_pattern = ""
    for index, atom in enumerate(end_atoms):
        atom_pattern = (r"\s*+" if index else leading_regex) + _build_atom_pattern(atom)
        if index >= closing_length:
            atom_pattern = f"(?:{atom_pattern})?"
        elif _TAG.fullmatch(atom) and (index or not is_searched):
            atom_pattern = rf"(?:{atom_pattern}|\s*+\Z)"  # it may be the end token
        end_pattern += atom_pattern
    next_name = build_delimiter(to_name) if to_name else "(?!)"
    alternatives = [
        rf"{build_delimiter(to_key)}(?P<key>{_KEY}){key_suffix}",
        rf"{next_name}(?P<name>{_IDENTIFIER})",
        end_pattern or r"\s*+\Z",
    ]
    return _Transitions(re.compile("|".join(alternatives)), to_end.removesuffix(to_end.lstrip()))
