"""Records which files of the watched directory have been inspected."""

from sqlalchemy import insert, select, update

from pcbscope.station.store.database import Database
from pcbscope.station.store.tables import inspections, seen_files


class WatchedFileStore:
    def __init__(self, database: Database):
        self._database = database

    def has_signature(self, signature: str) -> bool:
        """Whether a file with this hash of its path, size and times was handled, and need not be read again."""
        with self._database.open_connection() as connection:
            return connection.scalar(select(seen_files).filter_by(stamp=signature)) is not None

    def add_signature(self, signature: str) -> None:
        with self._database.open_transaction() as connection:
            if not connection.scalar(select(seen_files).filter_by(stamp=signature)):
                connection.execute(insert(seen_files), {"stamp": signature})

    def list_paths(self, sha256: str) -> list[str]:
        """List the relative paths at which inspected files with the content hash `sha256` were last seen."""
        path = inspections.c.source_path
        query = select(path).filter_by(image_sha256=sha256).where(path.is_not(None)).distinct().order_by(path)
        with self._database.open_connection() as connection:
            return list(connection.scalars(query))

    def record_move(self, sha256: str, old_path: str, new_path: str) -> None:
        statement = update(inspections).filter_by(image_sha256=sha256, source_path=old_path)
        with self._database.open_transaction() as connection:
            connection.execute(statement.values(source_path=new_path))
