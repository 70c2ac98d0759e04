"""The tables of the history. A change here needs a migration and a new `REVISION`."""

import json
import zlib
from typing import Any

import sqlalchemy as sa

REVISION = "1"
COMPRESSION_LEVEL = 1
metadata = sa.MetaData()


class CompressedJson(sa.TypeDecorator[Any]):
    """A column of zlib-compressed JSON. Unlike text, it stores any character in any database."""

    impl = sa.LargeBinary
    cache_ok = True

    def process_bind_param(self, value: object, dialect: sa.Dialect) -> bytes:
        """Return `value` as zlib-compressed JSON, for writing to the column."""
        return zlib.compress(json.dumps(value, separators=(",", ":")).encode(), COMPRESSION_LEVEL)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        """Return the JSON value in `value`, the compressed bytes read from the column."""
        return decompress_json(value)


def decompress_json(compressed_json: bytes) -> Any:
    """Return the JSON value in `compressed_json`, the raw content of a `CompressedJson` column."""
    return json.loads(zlib.decompress(compressed_json))


def _create_parent_column(
    column_name: str, *, primary_key: bool = False, index: bool = False
) -> sa.Column[int]:
    """Return the foreign key `column_name` to the table of its plural name, with cascade delete."""
    foreign_key = sa.ForeignKey(f"{column_name}s.number", ondelete="CASCADE")
    return sa.Column(
        column_name, sa.Integer, foreign_key, nullable=False, primary_key=primary_key, index=index
    )


runs = sa.Table(
    "runs",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("started", sa.Double, nullable=False),  # Unix timestamp
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("benchmarks", sa.Text, nullable=False),  # space-separated names
    sa.Column("done", sa.Integer, nullable=False),  # completed replies
    sa.Column("total", sa.Integer, nullable=False),  # planned replies
    sa.Column("verdict", sa.Text),  # NULL until the run has finished
    sa.Column("seconds", sa.Double),
    sa.Column("about", CompressedJson, nullable=False),  # usage, provenance and other metadata
)

journal = sa.Table(
    "journal",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    _create_parent_column("run", index=True),
    sa.Column("replies", CompressedJson, nullable=False),  # (request key, reply) pairs, for resume
)

results = sa.Table(
    "results",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    _create_parent_column("run", index=True),
    sa.Column("benchmark", sa.Text, nullable=False, index=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("version", sa.Text, nullable=False),  # hash of the model's files and settings
    sa.Column("prompt", sa.Text, nullable=False),  # hash; empty if only the question is sent
    sa.Column("prompt_name", sa.Text, nullable=False),
    sa.Column("data", sa.Text, nullable=False),  # hash of the cases
    sa.Column("made", sa.Double, nullable=False),  # Unix timestamp of the replies
    sa.Column("whole", sa.Boolean, nullable=False),  # whether all cases and gates ran
    sa.Column("verdict", sa.Text, nullable=False),
    sa.Column("cases", sa.Integer, nullable=False),
    sa.Column("errors", sa.Integer, nullable=False),
    sa.Column("speed", sa.Double),  # calls per second
    sa.Column("cost", sa.Double),
)

details = sa.Table(
    "details",
    metadata,
    _create_parent_column("result", primary_key=True),
    sa.Column("cases", CompressedJson, nullable=False),  # ids, clusters, fingerprints; by id
    sa.Column("summary", CompressedJson, nullable=False),
    sa.Column("setup", CompressedJson, nullable=False),
)

measures = sa.Table(
    "measures",
    metadata,
    _create_parent_column("result", primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),  # of the check
    sa.Column("main", sa.Boolean, nullable=False),
    sa.Column("definition", sa.Text, nullable=False),  # hash of the check and its judges
    sa.Column("numeric", sa.Boolean, nullable=False),
    sa.Column("bounded", sa.Boolean, nullable=False),
    sa.Column("higher_is_better", sa.Boolean, nullable=False),
    sa.Column("value", sa.Double),
    sa.Column("low", sa.Double),
    sa.Column("high", sa.Double),
    sa.Column("scores", sa.LargeBinary, nullable=False),  # see `history.packed_scores`
)

traces = sa.Table(
    "traces",
    metadata,
    _create_parent_column("result", primary_key=True),
    sa.Column("part", sa.Integer, primary_key=True),  # index of this batch of attempts
    sa.Column("attempts", CompressedJson, nullable=False),
)
