"""Separates a model's reasoning from its answer. Only blocks at the start of a reply count."""

import re
from collections.abc import Sequence
from typing import NamedTuple

TAG_PATTERN = re.compile(r"<[^<>\s]+>")
_MAX_HEADER_LENGTH = 200


class ReasoningFormat(NamedTuple):
    """The delimiters of a model's reasoning. `answer_header` lies between that and the answer."""

    start_delimiter: str
    end_delimiter: str
    answer_header: str = ""

    @property
    def header_end_tag(self) -> str:
        """The last tag, such as `<|message|>`, of the header between reasoning and answer.

        It is "" unless `answer_header` has both tags and other text, such as a channel or tool
        name.
        """
        header_tags: list[str] = TAG_PATTERN.findall(self.answer_header)
        if header_tags and TAG_PATTERN.sub("", self.answer_header).strip():
            return header_tags[-1]
        return ""

    @property
    def answer_transition(self) -> str:
        """The text between a model's reasoning and its answer, such as `</think>` and a blank line.

        If the format has a header that introduces the answer, it replaces the blank line.
        """
        return self.end_delimiter + (self.answer_header or "\n\n")


_TAG_NAMES = ("think", "thinking", "thought", "reasoning", "analysis", "scratchpad")
DEFAULT_FORMATS = (
    *(ReasoningFormat(f"<{tag_name}>", f"</{tag_name}>") for tag_name in _TAG_NAMES),
    ReasoningFormat("[THINK]", "[/THINK]"),
    ReasoningFormat("<|channel>thought", "<channel|>"),
    ReasoningFormat("<|channel|>analysis", "<|channel|>final<|message|>"),
)
_DELIMITER_INITIALS = frozenset(
    reasoning_format.start_delimiter[0] for reasoning_format in DEFAULT_FORMATS
)


class ReasoningSplit(NamedTuple):
    """A complete or partial reply, split into its reasoning and its answer."""

    reasoning: str
    answer: str
    format: ReasoningFormat | None = None
    """None if nothing precedes the answer."""
    is_open: bool = False
    """Whether the text ends inside the reasoning."""
    is_final: bool = True
    """Whether further text could only extend the answer."""
    answer_header: str = ""


def _has_prefix(text: str, prefix: str) -> bool:
    """Return whether `text` starts with `prefix`, ignoring case."""
    return text[: len(prefix)].lower() == prefix.lower()


def split_reasoning(
    text: str,
    formats: Sequence[ReasoningFormat] = DEFAULT_FORMATS,
    open_format: ReasoningFormat | None = None,
) -> ReasoningSplit:
    """Split `text`, a reply or the start of one, into its leading reasoning and its answer.

    `formats` are the delimiters to recognize, such as `<think>`. The first is the model's native
    format, whose answer header is recognized too. `open_format` is the format of a block that the
    prompt left open. An unclosed block gives an empty answer. The result also says whether further
    text could change the split.
    """
    native_format = formats[0]
    blocks: list[str] = []
    matched_format = None
    header = ""
    position = 0
    while True:
        window = text[position : position + _MAX_HEADER_LENGTH]
        lookahead = window.lstrip()
        whitespace_length = len(window) - len(lookahead)
        open_format = open_format or _match_start_delimiter(lookahead, formats)
        if open_format:
            position += whitespace_length
            if _has_prefix(lookahead, open_format.start_delimiter):
                position += len(open_format.start_delimiter)
            end_pattern = re.compile(re.escape(open_format.end_delimiter), re.IGNORECASE)
            end_match = end_pattern.search(text, position)
            if not end_match:
                reasoning = "\n\n".join([*blocks, text[position:].strip()])
                return ReasoningSplit(reasoning, "", open_format, is_open=True, is_final=False)
            blocks.append(text[position : end_match.start()].strip())
            position = end_match.end()
            matched_format = open_format
            open_format = None
        elif whitespace_length == _MAX_HEADER_LENGTH:
            position = len(text) - len(text[position:].lstrip())
        elif header:
            break
        else:
            header = _match_answer_header(lookahead, native_format)
            if not header:
                break
            matched_format = native_format
            position += whitespace_length + len(header)
            if header.endswith(native_format.start_delimiter):  # it starts more reasoning
                open_format = native_format
                header = ""

    # A short remainder may still turn out to be a delimiter or a header.
    pending_delimiters = [reasoning_format.start_delimiter for reasoning_format in formats]
    if not header:
        pending_delimiters.append(native_format.answer_header)
    is_ambiguous = any(_has_prefix(delimiter, lookahead) for delimiter in pending_delimiters) or (
        native_format.header_end_tag and not header
    )
    answer_start = position if matched_format else 0
    return ReasoningSplit(
        reasoning="\n\n".join(blocks),
        answer=text[position:].lstrip() if matched_format else text,
        format=matched_format,
        is_final=not is_ambiguous or len(text) >= answer_start + _MAX_HEADER_LENGTH,
        answer_header=header,
    )


def _match_start_delimiter(text: str, formats: Sequence[ReasoningFormat]) -> ReasoningFormat | None:
    """Return the first of `formats` with whose start delimiter `text` begins, or None."""
    for reasoning_format in formats:
        if _has_prefix(text, reasoning_format.start_delimiter):
            return reasoning_format
    return None


def _match_answer_header(text: str, native_format: ReasoningFormat) -> str:
    """Return the header at the start of `text` that introduces the answer in `native_format`.

    Such a header names a channel or a tool. Return "" if it is absent or incomplete.
    """
    default_header = native_format.answer_header
    if text.startswith(default_header):
        return default_header
    end_tag = native_format.header_end_tag
    if not end_tag or default_header.startswith(text):  # the header is fixed, or is incomplete
        return ""
    tag_index = text.find(end_tag)
    return text[: tag_index + len(end_tag)] if tag_index >= 0 else ""


def strip_reasoning(text: str) -> str:
    """Return the reply `text` without leading reasoning blocks, such as `<think>…</think>`.

    Surrounding whitespace is removed. If a block is unclosed, the result is "".
    """
    if text.startswith("analysis") and "assistantfinal" in text:  # gpt-oss without special tokens
        return text.partition("assistantfinal")[2].strip()
    stripped_text = text.strip()
    if stripped_text[:1] not in _DELIMITER_INITIALS:
        return stripped_text
    return split_reasoning(text).answer.strip()


def find_open_format(
    prompt: str, formats: Sequence[ReasoningFormat] = DEFAULT_FORMATS
) -> ReasoningFormat | None:
    """Return the format of the reasoning block that `prompt` opens at its end, or None.

    It is the first of `formats` whose start delimiter, such as `<think>`, ends `prompt`, ignoring
    case and trailing whitespace.
    """
    prompt_tail = prompt[-_MAX_HEADER_LENGTH:].rstrip().lower()
    for reasoning_format in formats:
        if prompt_tail.endswith(reasoning_format.start_delimiter.lower()):
            return reasoning_format
    return None


def truncate_at_stop(text: str, stop_strings: Sequence[str]) -> str:
    """Return `text` before the earliest of `stop_strings`, or all of it if none occurs."""
    return text[: min((text.find(stop) for stop in stop_strings if stop in text), default=None)]
