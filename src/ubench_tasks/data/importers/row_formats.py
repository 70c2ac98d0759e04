"""Detects rows in promptfoo's, BFCL's or a chat format, and converts them to plain rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ubench_tasks.data.importers import bfcl, chats, promptfoo
from ubench_tasks.data.tables import LocatedRow
from ubench_tasks.errors import UbenchError


class RowFormatConverter:
    """Converts the rows of the source at `path`, and records which formats it had."""

    def __init__(self, path: Path) -> None:
        """Convert rows of the source at `path`, beside which referenced files are found."""
        self._path = path
        self._detected_formats: set[str] = set()
        self._unsupported_assertions: Counter[str] = Counter()
        self._blocked_count = 0

    @cached_property
    def _bfcl_ground_truths(self) -> dict[str, Any] | None:
        """The expected tool calls by case id, read once from the answer file beside the source.

        It is that of the Berkeley Function Calling Leaderboard. None means that the category
        expects no calls; any other missing file raises `UbenchError`.
        """
        return bfcl.read_ground_truths(self._path)

    def convert_rows(self, rows: Iterable[LocatedRow]) -> list[LocatedRow]:
        """Return `rows` with promptfoo tests, BFCL cases and chats converted to ordinary rows.

        One test can give several rows, and a row that cannot be converted becomes its error.
        """
        plain_rows: list[LocatedRow] = []
        for row, location in rows:
            if isinstance(row, UbenchError):
                plain_rows.append((row, location))
                continue
            try:
                for expanded_row in self._expand_row(row):
                    plain_rows.append((self._flatten_chat(expanded_row), location))
            except ValueError as error:
                plain_rows.append((UbenchError(str(error), location), location))
        return plain_rows

    def _expand_row(self, row: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the rows of a promptfoo test or a BFCL case, or else a list of just `row`.

        The format and any unsupported assertions are recorded for `iter_notes`.
        """
        if promptfoo.is_test(tuple(row)):
            test_rows = list(promptfoo.iter_test_rows(row, self._path.parent))
            self._detected_formats.add("promptfoo's tests")
            for test_row in test_rows:
                self._unsupported_assertions.update(test_row.get(promptfoo.SKIPPED_KEY, ()))
                self._blocked_count += "block" in test_row
            return test_rows
        if bfcl.is_bfcl_row(row):
            ground_truths = {} if "ground_truth" in row else self._bfcl_ground_truths
            chat_row = bfcl.convert_bfcl_row(row, ground_truths)
            self._detected_formats.add("BFCL's cases")
            return [chat_row]
        return [row]

    def _flatten_chat(self, row: dict[str, Any]) -> dict[str, Any]:
        """Return `row` with its chat messages split into a system prompt, history and question.

        The chat column is removed from `row`, and the format is recorded for `iter_notes`. A row
        without a chat is unchanged. Raise `ValueError` for a chat with no user message.
        """
        chat = chats.pop_chat_messages(row)
        if chat is None:
            return row
        self._detected_formats.add("chats, each up to the last user message")
        return chats.convert_chat(row, *chat)

    def iter_notes(self) -> Iterator[str]:
        """Yield messages for the user about the rows converted so far.

        They name the detected formats, and count the skipped promptfoo assertions and the cases
        that are excluded from runs because they have no supported assertion.
        """
        for format_name in sorted(self._detected_formats):
            yield f"read as {format_name}"
        if self._unsupported_assertions:
            type_counts = ", ".join(
                f"{assertion_type} ({count:,})"
                for assertion_type, count in self._unsupported_assertions.items()
            )
            yield f"assertions skipped because no check is equivalent: {type_counts}"
        if self._blocked_count:
            yield f"blocked because they have no supported assertion: {self._blocked_count:,}"
