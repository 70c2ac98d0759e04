"""References that identify a row across edits of its file, without its index."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from ubench_tasks.errors import UbenchError
from ubench_tasks.records import hash_json

type Row = Mapping[str, Any]

_REFERENCE_FORMAT = re.compile(
    r"(\w{12})-(\d{1,9})-(\w{12})-(\d{1,9})-(\d{1,9})-(\w{12})", re.ASCII
)


class RowReference(NamedTuple):
    """The identity and the content of a row, at the time at which it was displayed."""

    identity: str
    """The digest of the row's `id`, if it has one, and its `question`."""
    identity_count: int
    """The number of rows with that identity."""
    content: str
    """The digest of all of the row's keys."""
    content_count: int
    """The number of rows with that content."""
    occurrence: int
    """The index of this row among the rows with that content."""
    other_rows: str
    """The digest of the row's `id` and of the identities of all other rows."""

    def __str__(self) -> str:
        """Return this row identifier's hashes and counts joined by hyphens, for forms and URLs."""
        return "-".join(map(str, self))

    @classmethod
    def parse(cls, token: str) -> Self:
        """Return the row reference in `token`: its six hashes and counts, joined by hyphens.

        Raise `UbenchError` if `token` is malformed, or its occurrence index is not below its count
        of identical rows.
        """
        match = _REFERENCE_FORMAT.fullmatch(token)
        if match:
            identity, identity_count, content, content_count, occurrence, other_rows = (
                match.groups()
            )
            if int(occurrence) < int(content_count):
                return cls(
                    identity,
                    int(identity_count),
                    content,
                    int(content_count),
                    int(occurrence),
                    other_rows,
                )
        raise UbenchError(f"invalid row reference {token[:100]!r}; reload the page")

    @property
    def draft_key(self) -> str:
        """The key under which a browser stores unsaved edits of this row.

        It is the hash of the row's id and question if that is unique. Otherwise it is the row's
        content hash with the count of identical rows and its index among them.
        """
        if self.identity_count == 1:
            return self.identity
        return f"{self.content}-{self.content_count}-{self.occurrence}"


class RowIndex:
    """Creates and resolves the references to `rows`. An ambiguous reference resolves to None."""

    def __init__(self, rows: Sequence[Row]) -> None:
        """Index `rows` by a hash of their id and question, which is a row's identity."""
        self._rows = rows
        self._identities = [hash_json([row.get("id"), row.get("question")]) for row in rows]
        self._identity_sum = sum(int(identity, 16) for identity in self._identities)
        self._indices_by_identity: dict[str, list[int]] = defaultdict(list)
        for row_index, identity in enumerate(self._identities):
            self._indices_by_identity[identity].append(row_index)
        self._content_groups_by_identity: dict[str, dict[str, list[int]]] = {}

    def get_reference(self, row_index: int) -> RowReference:
        """Return hashes and counts that identify row `row_index` even after other rows move."""
        identity = self._identities[row_index]
        content = hash_json(self._rows[row_index])
        duplicate_indices = self._group_by_content(identity)[content]
        return RowReference(
            identity=identity,
            identity_count=len(self._indices_by_identity[identity]),
            content=content,
            content_count=len(duplicate_indices),
            occurrence=duplicate_indices.index(row_index),
            other_rows=self._hash_other_rows(row_index),
        )

    def find_unchanged(self, reference: RowReference) -> int | None:
        """Return the index of the row in `reference` if its content is unchanged, or else None.

        A changed number of identical rows also yields None, because the row is then ambiguous.
        """
        if reference.identity not in self._indices_by_identity:
            return None
        duplicate_indices = self._group_by_content(reference.identity).get(reference.content, [])
        if len(duplicate_indices) != reference.content_count:
            return None
        return duplicate_indices[reference.occurrence]

    def find(self, reference: RowReference) -> int | None:
        """Return the index of the row in `reference`, even if edited; None if gone or ambiguous.

        An edited row matches by its unique id and question, or by its id if the ids and questions
        of all other rows are unchanged.
        """
        row_index = self.find_unchanged(reference)
        if row_index is not None:
            return row_index
        if candidate_indices := self._indices_by_identity.get(reference.identity):
            is_unambiguous = len(candidate_indices) == reference.identity_count == 1
            return candidate_indices[0] if is_unambiguous else None
        # The id alone is not enough, because ids can be renumbered after a removal.
        for row_index, row in enumerate(self._rows):
            if "id" in row and self._hash_other_rows(row_index) == reference.other_rows:
                return row_index
        return None

    def has_candidate(self, reference: RowReference) -> bool:
        """Return whether any row can be the one in `reference`, even if edited or ambiguous.

        That is a row with the same id and question, or with the same id while the ids and questions
        of all other rows are unchanged.
        """
        return reference.identity in self._indices_by_identity or self.find(reference) is not None

    def _group_by_content(self, identity: str) -> dict[str, list[int]]:
        """Return, by content hash, the indices of the rows whose id and question are `identity`.

        `identity` is the hash of those two keys. The result is cached.
        """
        if identity not in self._content_groups_by_identity:
            indices_by_content: dict[str, list[int]] = {}
            for row_index in self._indices_by_identity[identity]:
                indices_by_content.setdefault(hash_json(self._rows[row_index]), []).append(
                    row_index
                )
            self._content_groups_by_identity[identity] = indices_by_content
        return self._content_groups_by_identity[identity]

    def _hash_other_rows(self, row_index: int) -> str:
        """Hash the id of row `row_index` with the ids and questions of all other rows.

        The order of the rows does not matter, so the hash identifies a row whose question was
        edited.
        """
        other_identities = self._identity_sum - int(self._identities[row_index], 16)
        return hash_json([self._rows[row_index].get("id"), other_identities])
