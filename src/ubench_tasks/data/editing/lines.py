"""Line operations on a file's text that preserve its line endings and byte order mark."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path

from ubench_tasks.files.disk import MAX_DATA_BYTES, read_text

BOM = "\ufeff"
LINE_ENDING = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def read_raw_text(path: Path) -> str:
    """Return the text of `path` with its BOM and line endings, or "" if it does not exist.

    Raise `UbenchError` if the file is unreadable, too large or not UTF-8.
    """
    if not path.exists():
        return ""
    read_text(path, MAX_DATA_BYTES)  # Raises if the file is unreadable, too large or not UTF-8.
    return path.read_bytes().decode()


def detect_line_ending(text: str) -> str:
    """Return the first line ending in `text`, or a line feed if it has none."""
    match = LINE_ENDING.search(text)
    return match[0] if match else "\n"


def find_line_start(text: str, offset: int) -> int:
    """Return the offset at which the line of `text` that contains `offset` starts."""
    return max(text.rfind("\n", 0, offset), text.rfind("\r", 0, offset)) + 1


def find_line_end(text: str, offset: int) -> int:
    """Return the offset of the first line ending at or after `offset`, or the length of `text`."""
    match = LINE_ENDING.search(text, offset)
    return match.start() if match else len(text)


def skip_line_ending(text: str, offset: int) -> int:
    """Return the offset after the line ending at `offset`, or `offset` if there is none."""
    match = LINE_ENDING.match(text, offset)
    return match.end() if match else offset


def delete_span(text: str, start: int, end: int) -> str:
    """Return `text` without the span from `start` to `end`.

    The lines of the span are deleted entirely if they contain nothing else but a trailing comment.
    """
    line_start = find_line_start(text, start)
    line_end = find_line_end(text, end)
    leading_text = text[line_start:start].strip()
    trailing_text = text[end:line_end].strip()
    if leading_text or (trailing_text and not trailing_text.startswith("#")):
        return text[:start] + text[end:]
    return text[:line_start] + text[skip_line_ending(text, line_end) :]


def permute_spans(text: str, spans: Sequence[tuple[int, int]], order: Sequence[int]) -> str:
    """Return `text` with the content of `spans[order[i]]` in `spans[i]`. The gaps do not move."""
    fragments = []
    offset = 0
    for (start, end), source_index in zip(spans, order, strict=True):
        source_start, source_end = spans[source_index]
        fragments += [text[offset:start], text[source_start:source_end]]
        offset = end
    return "".join(fragments) + text[offset:]


def replace_text(file_text: str, new_content: str) -> str:
    """Return `file_text` with its content replaced by `new_content`.

    The BOM, the surrounding whitespace and the endings of unchanged lines are preserved.
    """
    old_content = file_text.removeprefix(BOM).strip()
    prefix, suffix = file_text.split(old_content, 1) if old_content else (file_text, "")
    line_ending = detect_line_ending(file_text)
    old_lines = _LINE.findall(old_content + line_ending)
    stripped_lines = [line.rstrip("\r\n") for line in old_lines]
    new_lines = new_content.strip().split("\n")
    matcher = SequenceMatcher(None, stripped_lines, new_lines, autojunk=False)
    merged_lines: list[str] = []
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if operation == "equal":
            merged_lines += old_lines[old_start:old_end]
        else:
            merged_lines += [line + line_ending for line in new_lines[new_start:new_end]]
    return prefix + "".join(merged_lines).rstrip("\r\n") + suffix
