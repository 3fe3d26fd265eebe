"""A shadow's model versions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from aimnet_airflow.errors import DamagedModelError
from aimnet_airflow.state.books import Books, now

if TYPE_CHECKING:
    from aimnet_airflow.model.imputer import AimNetImputer


class Models:
    def __init__(self, books: Books, shadow: str) -> None:
        self._books, self._warehouse, self._shadow = books, books.warehouse, shadow

    def current(self) -> Any:
        """The row of the version that runs load, without its data; or None."""
        shadows = self._books.shadows
        version = self._warehouse.value(sa.select(shadows.c.model_version).where(shadows.c.shadow == self._shadow))
        return self.entry(version)

    def entry(self, version: int | None) -> Any:
        columns = [column for column in self._books.models.c if column.name != "data"]
        return next(iter(self._warehouse.query(sa.select(*columns).where(self._is(version)))), None)

    def load(self, version: int) -> "AimNetImputer":
        from aimnet_airflow.model.imputer import AimNetImputer

        data = self._warehouse.value(sa.select(self._books.models.c.data).where(self._is(version)))
        try:
            return AimNetImputer.from_bytes(data or b"")
        except DamagedModelError:
            raise DamagedModelError(
                f"Model version {version} of {self._shadow} is missing or damaged. Clear the train task to replace it."
            ) from None

    def add(self, imputer: "AimNetImputer", run_id: int, rows: int, fingerprint: Mapping[str, Any]) -> int:
        """Store a new version. It becomes current only when its run publishes."""
        models, filled = self._books.models, [name for name, role in imputer.roles_.items() if role.fill]
        entry = {"run_id": run_id, "trained_at": now(), "row_count": rows, "fingerprint": fingerprint}
        with self._warehouse.transaction(lock=f"models {self._shadow}"):
            last = self._warehouse.value(
                sa.select(sa.func.max(models.c.version)).where(models.c.shadow == self._shadow)
            )
            entry |= {"shadow": self._shadow, "version": (version := (last or 0) + 1), "filled_columns": filled}
            self._warehouse.execute(models.insert().values(**entry, data=imputer.to_bytes()))
        return version

    def make_current(self, version: int) -> None:
        shadows = self._books.shadows
        self._warehouse.execute(shadows.update().where(shadows.c.shadow == self._shadow).values(model_version=version))

    def _is(self, version: int | None) -> sa.ColumnElement[bool]:
        return (self._books.models.c.shadow == self._shadow) & (self._books.models.c.version == version)
