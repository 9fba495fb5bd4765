"""The current schema. Every change here needs a migration; a test compares the two.

`results` and `decisions` are the record, and are only ever appended to. `calls`, `units` and each inspection's
state are derived from them in the same transaction, so that pages need only read an index.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
)

metadata = MetaData()

# One row, which ties the database to its data directory.
identity = Table("identity", metadata, Column("id", Text, primary_key=True))

products = Table(
    "products",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("setup", JSON, nullable=False),
    Column("retired", Boolean, nullable=False, server_default=false()),
    Index("products_by_name", "name", unique=True),
)

lots = Table(
    "lots",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("product", Text, nullable=False),
    Column("name", Text, nullable=False),
    Index("lots_by_name", "product", "name", unique=True),
)

# A physical board, with all its sides and rescans.
units = Table(
    "units",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("lot_id", ForeignKey("lots.id"), nullable=False),
    Column("serial", Text),
    Column("first_seen", BigInteger, nullable=False),
    Column("first_pass", Boolean, nullable=False),
    Column("final", Text, nullable=False),  # "voided" once no inspection counts toward the unit
    Column("sides", JSON, nullable=False),
    Index("units_by_serial", "lot_id", "serial", unique=True),
    Index("units_for_yield", "lot_id", "first_seen", "first_pass", "final"),
)

inspections = Table(
    "inspections",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", BigInteger, nullable=False),
    Column("lot_id", ForeignKey("lots.id"), nullable=False),
    Column("unit_id", ForeignKey("units.id"), nullable=False),
    Column("serial", Text, nullable=False),
    Column("side", Text, nullable=False),
    Column("first_scan", Boolean, nullable=False),  # the first image of its unit's side that could be inspected
    Column("image", Text, nullable=False),
    Column("image_sha256", Text, nullable=False),
    Column("source_key", Text),  # for a watched file, a hash of its path and content
    Column("verdict", Text, nullable=False),
    Column("call_count", Integer, nullable=False),
    Column("disposition", Text, nullable=False),
    Column("waiting", Boolean, nullable=False),  # in the review queue: undecided, not superseded and not voided
    Column("undecided", Boolean, nullable=False, server_default=false()),
    Column("voided", Boolean, nullable=False, server_default=false()),
    Column("superseded_by", Integer),  # the rescan that replaced this image
    Column("previous_failure", Integer),  # the latest earlier image of this unit's side that failed
    # The first inspection of the same file, for a later page or a repeated inspection. It orders a unit's scans.
    Column("scan_id", Integer),
    Column("page", Integer),
    Column("reason", Text),
    Column("has_reference", Boolean, nullable=False, server_default=false()),  # compared with its product's reference
    Column("required_sides", JSON, nullable=False, server_default="[]"),
    Column("search_text", Text, nullable=False, server_default=""),  # serial and file name, case-folded
    Column("source_path", Text),  # where a watched file was last seen, relative to the watched directory
    Column("process", JSON(none_as_null=True)),  # etch bias and drill offset, with their limits
    Index("inspections_by_lot", "lot_id", "id"),
    Index("inspections_by_serial", "serial", "id"),
    Index("inspections_by_source", "source_key", unique=True),
    Index("inspections_in_line", "lot_id", "side", "first_scan", "id"),
    Index("inspections_waiting", "waiting", "id"),
    Index("inspections_by_unit", "unit_id"),
    Index("inspections_by_content", "image_sha256"),
    Index("inspections_for_counts", "lot_id", "previous_failure", "voided"),
)

results = Table(
    "results",
    metadata,
    Column("inspection_id", ForeignKey("inspections.id"), primary_key=True),
    Column("result", JSON, nullable=False),
    Column("settings", JSON, nullable=False),
)

# An inspection's history: decisions and amendments, in one order.
decisions = Table(
    "decisions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("inspection_id", ForeignKey("inspections.id"), nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("reviewer", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("call", Integer),
    Column("name", Text),
    Column("box", JSON(none_as_null=True)),
    Column("undoes", ForeignKey("decisions.id")),
    Column("request_id", Text),
    Column("amendment", JSON(none_as_null=True)),  # the other fields of an amendment; null for a decision
    Index("decisions_by_inspection", "inspection_id", "id"),
)

calls = Table(
    "calls",
    metadata,
    Column("inspection_id", ForeignKey("inspections.id"), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("lot_id", Integer, nullable=False),
    Column("side", Text, nullable=False),
    Column("first_scan", Boolean, nullable=False),
    Column("name", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("added", Boolean, nullable=False),
    Column("x", Float, nullable=False),  # across the board, from 0 to 1
    Column("y", Float, nullable=False),
    Column("cell", Integer),  # of the heat map; null for a call that the map leaves out
    Column("repeated", Boolean, nullable=False),  # the two boards before it have a call at the same position
    Index("calls_for_pareto", "lot_id", "first_scan", "added", "state", "name"),
    Index("calls_for_map", "lot_id", "side", "cell"),
    Index("calls_for_alerts", "lot_id", "repeated", "side", "cell", "inspection_id"),
)

# The inspection that each open review page shows, so that no other page is given it.
review_sessions = Table(
    "review_sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("reviewer", Text, nullable=False),
    Column("inspection_id", ForeignKey("inspections.id"), nullable=False),
    Column("expires", BigInteger, nullable=False),
)

# Watched files that need not be read again, each as a hash of its path, size and times.
seen_files = Table("seen_files", metadata, Column("stamp", Text, primary_key=True))
