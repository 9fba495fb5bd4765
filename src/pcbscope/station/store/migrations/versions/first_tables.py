"""The first tables. A migration that has been released is never edited."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table("identity", sa.Column("id", sa.Text, primary_key=True))
    op.create_table("seen_files", sa.Column("stamp", sa.Text, primary_key=True))

    op.create_table("products", _id(), *_required(name=sa.Text, revision=sa.Integer, setup=sa.JSON))
    op.create_index("products_by_name", "products", ["name"], unique=True)

    op.create_table("lots", _id(), *_required(product=sa.Text, name=sa.Text))
    op.create_index("lots_by_name", "lots", ["product", "name"], unique=True)

    op.create_table(
        "units",
        _id(),
        _link("lot_id", "lots"),
        sa.Column("serial", sa.Text),
        *_required(first_seen=sa.BigInteger, first_pass=sa.Boolean, final=sa.Text, sides=sa.JSON),
    )
    op.create_index("units_by_serial", "units", ["lot_id", "serial"], unique=True)
    op.create_index("units_for_yield", "units", ["lot_id", "first_seen", "first_pass", "final"])

    op.create_table(
        "inspections",
        _id(),
        _link("lot_id", "lots"),
        _link("unit_id", "units"),
        *_required(time=sa.BigInteger, serial=sa.Text, side=sa.Text, first_scan=sa.Boolean),
        *_required(image=sa.Text, image_sha256=sa.Text),
        sa.Column("source_key", sa.Text),
        *_required(verdict=sa.Text, call_count=sa.Integer, disposition=sa.Text, waiting=sa.Boolean),
    )
    op.create_index("inspections_by_lot", "inspections", ["lot_id", "id"])
    op.create_index("inspections_by_serial", "inspections", ["serial", "id"])
    op.create_index("inspections_by_source", "inspections", ["source_key"], unique=True)
    op.create_index("inspections_in_line", "inspections", ["lot_id", "side", "first_scan", "id"])
    op.create_index("inspections_waiting", "inspections", ["waiting", "id"])

    op.create_table(
        "results",
        _link("inspection_id", "inspections"),
        *_required(result=sa.JSON, settings=sa.JSON),
        sa.PrimaryKeyConstraint("inspection_id"),
    )

    op.create_table(
        "decisions",
        _id(),
        _link("inspection_id", "inspections"),
        *_required(time=sa.BigInteger, reviewer=sa.Text, action=sa.Text),
        sa.Column("call", sa.Integer),
        sa.Column("name", sa.Text),
        sa.Column("box", sa.JSON),
        sa.Column("undoes", sa.Integer, sa.ForeignKey("decisions.id")),
    )
    op.create_index("decisions_by_inspection", "decisions", ["inspection_id", "id"])

    op.create_table(
        "calls",
        _link("inspection_id", "inspections"),
        *_required(number=sa.Integer, lot_id=sa.Integer, side=sa.Text, first_scan=sa.Boolean),
        *_required(name=sa.Text, state=sa.Text, added=sa.Boolean, x=sa.Float, y=sa.Float, repeated=sa.Boolean),
        sa.Column("cell", sa.Integer),
        sa.PrimaryKeyConstraint("inspection_id", "number"),
    )
    op.create_index("calls_for_pareto", "calls", ["lot_id", "first_scan", "added", "state", "name"])
    op.create_index("calls_for_map", "calls", ["lot_id", "side", "cell"])
    op.create_index("calls_for_alerts", "calls", ["lot_id", "repeated", "side", "cell", "inspection_id"])


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _link(name: str, table: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False)


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]
