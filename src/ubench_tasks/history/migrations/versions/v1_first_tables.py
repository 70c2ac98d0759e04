"""Creates the initial tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _create_parent_key(column_name: str) -> sa.ForeignKeyConstraint:
    """Return a cascading foreign key from `column_name` to the table of its plural name."""
    return sa.ForeignKeyConstraint([column_name], [f"{column_name}s.number"], ondelete="CASCADE")


def upgrade() -> None:
    """Create the initial tables and indexes of the run database.

    The tables are `runs`, `journal`, `results`, `details`, `measures` and `traces`.
    """
    op.create_table(
        "runs",
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("benchmarks", sa.Text, nullable=False),
        sa.Column("done", sa.Integer, nullable=False),
        sa.Column("total", sa.Integer, nullable=False),
        sa.Column("verdict", sa.Text),
        sa.Column("seconds", sa.Double),
        sa.Column("about", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_table(
        "journal",
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("run", sa.Integer, nullable=False),
        sa.Column("replies", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("number"),
        _create_parent_key("run"),
    )
    op.create_table(
        "results",
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("run", sa.Integer, nullable=False),
        sa.Column("benchmark", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("prompt", sa.Text, nullable=False),
        sa.Column("prompt_name", sa.Text, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
        sa.Column("whole", sa.Boolean, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("cases", sa.Integer, nullable=False),
        sa.Column("errors", sa.Integer, nullable=False),
        sa.Column("speed", sa.Double),
        sa.Column("cost", sa.Double),
        sa.Column("made", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("number"),
        _create_parent_key("run"),
    )
    op.create_table(
        "details",
        sa.Column("result", sa.Integer, nullable=False),
        sa.Column("cases", sa.LargeBinary, nullable=False),
        sa.Column("summary", sa.LargeBinary, nullable=False),
        sa.Column("setup", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("result"),
        _create_parent_key("result"),
    )
    op.create_table(
        "measures",
        sa.Column("result", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("main", sa.Boolean, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
        sa.Column("numeric", sa.Boolean, nullable=False),
        sa.Column("bounded", sa.Boolean, nullable=False),
        sa.Column("higher_is_better", sa.Boolean, nullable=False),
        sa.Column("value", sa.Double),
        sa.Column("low", sa.Double),
        sa.Column("high", sa.Double),
        sa.Column("scores", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("result", "name"),
        _create_parent_key("result"),
    )
    op.create_table(
        "traces",
        sa.Column("result", sa.Integer, nullable=False),
        sa.Column("part", sa.Integer, nullable=False),
        sa.Column("attempts", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("result", "part"),
        _create_parent_key("result"),
    )
    op.create_index("ix_journal_run", "journal", ["run"])
    op.create_index("ix_results_run", "results", ["run"])
    op.create_index("ix_results_benchmark", "results", ["benchmark"])
