"""Adds corrections, voiding, rescan links, review sessions and retired products."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_BATCH_SIZE = 1000

# An unreadable rescan supersedes only another unreadable image.
_LINK_RESCANS = """
UPDATE inspections SET
    undecided = waiting,
    superseded_by = (
        SELECT min(later.id) FROM inspections AS later
        WHERE later.unit_id = inspections.unit_id AND later.side = inspections.side AND later.id > inspections.id
            AND (later.verdict != 'not_inspected' OR inspections.verdict = 'not_inspected')
    ),
    previous_failure = (
        SELECT max(earlier.id) FROM inspections AS earlier
        WHERE earlier.unit_id = inspections.unit_id AND earlier.side = inspections.side AND earlier.id < inspections.id
            AND (earlier.disposition = 'fail' OR (earlier.verdict = 'fail' AND earlier.disposition = 'pending'))
    )
"""


def upgrade() -> None:
    op.add_column("products", _create_flag("retired"))
    op.add_column("decisions", sa.Column("request_id", sa.Text))
    op.add_column("decisions", sa.Column("amendment", sa.JSON))
    for column in (
        _create_flag("undecided"),
        _create_flag("voided"),
        _create_flag("has_reference"),
        sa.Column("superseded_by", sa.Integer),
        sa.Column("previous_failure", sa.Integer),
        sa.Column("scan_id", sa.Integer),
        sa.Column("page", sa.Integer),
        sa.Column("reason", sa.Text),
        sa.Column("required_sides", sa.JSON, nullable=False, server_default="[]"),
        sa.Column("search_text", sa.Text, nullable=False, server_default=""),
        sa.Column("source_path", sa.Text),
        sa.Column("process", sa.JSON),
    ):
        op.add_column("inspections", column)
    op.create_index("inspections_by_unit", "inspections", ["unit_id"])
    op.create_table(
        "review_sessions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("reviewer", sa.Text, nullable=False),
        sa.Column("inspection_id", sa.Integer, sa.ForeignKey("inspections.id"), nullable=False),
        sa.Column("expires", sa.BigInteger, nullable=False),
    )
    op.execute(_LINK_RESCANS)
    op.execute("UPDATE inspections SET waiting = false WHERE superseded_by IS NOT NULL")
    op.execute("UPDATE inspections SET source_path = image WHERE source_key IS NOT NULL")
    _copy_result_fields(op.get_bind())
    op.create_index("inspections_by_content", "inspections", ["image_sha256"])
    op.create_index("inspections_for_counts", "inspections", ["lot_id", "previous_failure", "voided"])


def _create_flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _copy_result_fields(connection: sa.Connection) -> None:
    """Fill the columns that come from the stored JSON, or need Unicode case folding, which SQL lacks."""
    metadata = sa.MetaData()
    inspections = sa.Table("inspections", metadata, autoload_with=connection)
    results = sa.Table("results", metadata, autoload_with=connection)
    query = sa.select(inspections.c.id, inspections.c.serial, inspections.c.image, results.c.result, results.c.settings)
    query = query.join_from(inspections, results).order_by(inspections.c.id).limit(_BATCH_SIZE)
    statement = sa.update(inspections).filter_by(id=sa.bindparam("inspection_id"))
    last_id = 0
    while rows := connection.execute(query.where(inspections.c.id > last_id)).all():
        values = [
            {
                "inspection_id": row.id,
                "reason": row.result.get("reason"),
                "has_reference": row.settings["reference"] is not None,
                "required_sides": row.settings["sides"],
                "search_text": f"{row.serial}\n{row.image}".casefold(),
            }
            for row in rows
        ]
        connection.execute(statement, values)
        last_id = rows[-1].id
