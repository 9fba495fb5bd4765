"""Products, and the setup with which each is inspected. The models' field names are stored, and are JSON keys."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection, Select, bindparam, insert, select, update

from pcbscope import Limits
from pcbscope.core.types import Stage
from pcbscope.station.board_identity import Side
from pcbscope.station.errors import ConflictError, NotFoundError
from pcbscope.station.history import Box
from pcbscope.station.store.database import Database
from pcbscope.station.store.files import StoredFile
from pcbscope.station.store.tables import lots, products

_SELECT_BY_NAME = select(products).filter_by(name=bindparam("name"))


class StaleProductError(ConflictError):
    def __init__(self, name: str):
        super().__init__(f"{name} was changed by someone else; load it again, and repeat your change")


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class Artwork(_FrozenModel):
    """One side's reference."""

    # Format 1 frames Gerbers around their copper, and format 2 around the outline. Zones and results depend on that.
    format_version: Literal[1, 2] = 1
    file: StoredFile
    drill: StoredFile | None = None
    side: Side
    size: tuple[int, int] = (0, 0)  # width and height of the reference frame, in which `ignore` is given
    ignore: tuple[Box, ...] = ()
    captures: tuple[StoredFile, ...] = ()  # images of good boards that were added to the reference

    @classmethod
    def from_upload(cls, file: StoredFile, side: Side, drill: StoredFile | None = None) -> Self:
        return cls(format_version=2, file=file, drill=drill, side=side)

    @property
    def source_key(self) -> tuple[object, ...]:
        """Equal for the same side of the same file in the same frame, whatever the zones and captures."""
        return self.file.sha256, self.side, self.format_version

    def has_same_source(self, other: Artwork | None) -> bool:
        return other is not None and self.source_key == other.source_key


class Setup(_FrozenModel):
    format_version: Literal[1] = 1
    model: str | StoredFile | None = None  # a shipped model's name, or None to select one for each image
    dpi: float | None = None  # of the boards' images
    stage: Stage | None = None  # None to infer it from each image
    boards: int | None = None  # the number of boards that each image must show
    limits: Limits = Limits()
    references: dict[Side, Artwork] = Field(default_factory=dict)


class Product(_FrozenModel):
    id: int
    name: str
    revision: int  # incremented by every change
    setup: Setup
    retired: bool = False

    def replace_setup(self, **fields: object) -> Product:
        """Return a copy whose setup has the new values `fields`."""
        return self.model_copy(update={"setup": self.setup.model_copy(update=fields)})

    def replace_artwork(self, artwork: Artwork) -> Product:
        """Return a copy with `artwork` as the reference of its side."""
        return self.replace_setup(references=self.setup.references | {artwork.side: artwork})

    def get_artwork(self, side: Side) -> Artwork:
        if side not in self.setup.references:
            raise NotFoundError(f"{self.name} has no reference for its {side} side")
        return self.setup.references[side]


class ProductStore:
    def __init__(self, database: Database):
        self._database = database

    def create_product(self, name: str, setup: Setup) -> Product:
        row = {"name": name, "revision": 1, "setup": setup.model_dump(mode="json")}
        with self._database.open_transaction() as connection:
            _require_unused_name(connection, name)
            return Product(id=connection.scalar(insert(products).returning(products.c.id), row), **row)

    def save_product(self, product: Product) -> Product:
        """Store `product` as its next revision. Raises `StaleProductError` unless `product.revision` is current."""
        saved = product.model_copy(update={"revision": product.revision + 1})
        with self._database.open_transaction() as connection:
            current = connection.execute(select(products).filter_by(id=product.id)).one()
            if current.revision != product.revision:
                raise StaleProductError(current.name)
            if current.name != product.name:
                _require_unused_name(connection, product.name)
                _move_lots(connection, current.name, product.name)
            connection.execute(update(products).filter_by(id=product.id), saved.model_dump(mode="json", exclude={"id"}))
        return saved

    def get_product(self, product_id: int) -> Product:
        if matches := self._read_products(select(products).filter_by(id=product_id)):
            return matches[0]
        raise NotFoundError(f"there is no product {product_id}")

    def find_product(self, name: str) -> Product | None:
        return next(iter(self._read_products(_SELECT_BY_NAME, name=name)), None) if name else None

    def list_products(self) -> list[Product]:
        """List all products by name, the retired ones last."""
        return self._read_products(select(products).order_by(products.c.retired, products.c.name))

    def _read_products(self, query: Select[Any], **parameters: str) -> list[Product]:
        with self._database.open_connection() as connection:
            return [Product(**row) for row in connection.execute(query, parameters).mappings()]


def _require_unused_name(connection: Connection, name: str) -> None:
    if connection.scalar(_SELECT_BY_NAME, {"name": name}):
        raise ConflictError(f"there is already a product named {name}")


def _move_lots(connection: Connection, old_name: str, new_name: str) -> None:
    """Lots refer to their product by name, because boards may arrive before it is set up."""
    old_lots = select(lots.c.name).filter_by(product=old_name)
    shared_lot = connection.scalar(select(lots.c.name).filter_by(product=new_name).where(lots.c.name.in_(old_lots)))
    if shared_lot is not None:
        raise ConflictError(
            f"both {old_name} and {new_name} have a lot named {shared_lot!r}, and their serials would merge; "
            f"create {new_name} as a new product instead, and correct the boards"
        )
    connection.execute(update(lots).filter_by(product=old_name).values(product=new_name))
