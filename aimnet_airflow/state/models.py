"""A shadow's model versions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sqlalchemy as sa

from aimnet_airflow.errors import DamagedModelError, SettingsError
from aimnet_airflow.model.arrays import Array
from aimnet_airflow.state.books import Books, now

if TYPE_CHECKING:
    from aimnet_airflow.model.errors.detector import ErrorDetector
    from aimnet_airflow.model.imputer import AimNetImputer

_FOLD_MODELS = ("first_judge", "second_judge")
_LARGE = ("data", "row_ids", *_FOLD_MODELS)


class Models:
    def __init__(self, books: Books, shadow: str) -> None:
        self._books, self._warehouse, self._shadow = books, books.warehouse, shadow

    def entries(self, version: int | None = None) -> Sequence[Any]:
        """The versions' rows, without their data, oldest first. Each says if it is `current` and `pinned`."""
        models, shadows = self._books.models, self._books.shadows
        current = sa.func.coalesce(shadows.c.model_version == models.c.version, False, type_=sa.Boolean)
        select = sa.select(*(c for c in models.c if c.name not in _LARGE), current.label("current"), shadows.c.pinned)
        select = select.outerjoin(shadows, shadows.c.shadow == models.c.shadow).order_by(models.c.version)
        return self._warehouse.query(select.where(self._is(version) if version else models.c.shadow == self._shadow))

    def entry(self, version: int | None) -> Any:
        return next(iter(self.entries(version)), None) if version else None

    def current(self) -> Any:
        """The row of the version that runs load, or None."""
        shadows = self._books.shadows
        return self.entry(
            self._warehouse.value(sa.select(shadows.c.model_version).where(shadows.c.shadow == self._shadow))
        )

    def load(self, version: int, part: str = "data") -> "AimNetImputer":
        from aimnet_airflow.model.imputer import AimNetImputer

        try:
            return AimNetImputer.from_bytes(self._part(version, part))
        except DamagedModelError:
            raise DamagedModelError(
                f"Model version {version} of {self._shadow} is missing or damaged. Clear the train task to replace it."
            ) from None

    def load_detector(self, version: int) -> "ErrorDetector":
        from aimnet_airflow.model.errors.detector import ErrorDetector

        return ErrorDetector([self.load(version, part) for part in _FOLD_MODELS])

    def row_ids(self, version: int) -> Array:
        """Of the rows that the version learnt from."""
        data = self._part(version, "row_ids")
        return np.frombuffer(data, "<u4", len(data) // 4)

    def _part(self, version: int, part: str) -> bytes:
        return self._warehouse.value(sa.select(self._books.models.c[part]).where(self._is(version))) or b""

    def add(
        self, imputer: "AimNetImputer", detector: "ErrorDetector | None", row_ids: Array, facts: Mapping[str, Any]
    ) -> int:
        """Store a new version. It becomes current only when its run publishes."""
        models = self._books.models
        entry = {**facts, "shadow": self._shadow, "trained_at": now(), "outdated": False, "data": imputer.to_bytes()}
        entry["filled_columns"] = [name for name, role in imputer.roles_.items() if role.fill]
        entry["row_ids"] = row_ids.astype("<u4").tobytes()
        entry |= {
            part: fold.to_bytes()
            for part, fold in zip(_FOLD_MODELS, detector.fold_models if detector else (), strict=False)
        }
        with self._warehouse.transaction(lock=f"models {self._shadow}"):
            last = self._warehouse.value(
                sa.select(sa.func.max(models.c.version)).where(models.c.shadow == self._shadow)
            )
            self._warehouse.execute(models.insert().values(**entry, version=(version := (last or 0) + 1)))
        return version

    def make_current(self, version: int, pinned: bool = False) -> None:
        shadows, models = self._books.shadows, self._books.models
        with self._warehouse.transaction(lock=f"shadow {self._shadow}"):
            if self.entry(version) is None:
                known = ", ".join(str(entry.version) for entry in self.entries()) or "none"
                raise SettingsError(f"{self._shadow} has no model version {version}. Its versions are: {known}.")
            this = shadows.c.shadow == self._shadow
            self._warehouse.execute(shadows.update().where(this).values(model_version=version, pinned=pinned))
            first_time = self._is(version) & models.c.promoted_at.is_(None)
            self._warehouse.execute(models.update().where(first_time).values(promoted_at=now()))

    def roll_back(self) -> int:
        """Pin the version that was current before this one."""
        current = self.current()
        earlier = [e.version for e in self.entries() if current and e.promoted_at and e.version < current.version]
        if not earlier:
            raise SettingsError(f"{self._shadow} has no earlier model version to go back to.")
        self.make_current(earlier[-1], pinned=True)
        # A later rollback must not land on the version that this one rejects.
        self._warehouse.execute(self._books.models.update().where(self._is(current.version)).values(promoted_at=None))
        return earlier[-1]

    def _is(self, version: int) -> sa.ColumnElement[bool]:
        return (self._books.models.c.shadow == self._shadow) & (self._books.models.c.version == version)
