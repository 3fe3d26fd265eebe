"""Each shadow's last run and open alerts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from aimnet_airflow.alerts.ledger import Ledger
from aimnet_airflow.state.books import Books


@dataclass
class Health:
    run: Any  # its row in `runs`
    alerts: Sequence[Any]

    @property
    def verdict(self) -> tuple[str, str]:
        return verdict(self.run.status, len(self.alerts))

    def as_data(self) -> dict[str, Any]:
        run = {name: getattr(self.run, name) for name in ("shadow", "source", "run_id", "status", "error")}
        alerts = [
            {"rule": a.rule, "column": a.column_name, "severity": a.severity, "message": a.message} for a in self.alerts
        ]
        return run | {
            "rows": self.run.row_count,
            "started_at": self.run.started_at.isoformat(timespec="seconds"),
            "alerts": alerts,
        }


def verdict(status: str, alerts: int) -> tuple[str, str]:
    """A tone, and the answer to "can I use this table?"."""
    if status == "published":
        return ("warn", "Usable, with alerts") if alerts else ("good", "Ready to use")
    return {"running": ("warn", "Not finished"), "superseded": ("good", "Superseded by a newer run")}.get(
        status, ("bad", "Not updated")
    )


def read_health(books: Books, condition: sa.ColumnElement[bool] | None = None) -> list[Health]:
    """Of every shadow, among the runs that meet the condition."""
    if not books.exist():
        return []
    runs = books.runs
    latest = (
        sa.select(sa.func.max(runs.c.run_id))
        .where(sa.true() if condition is None else condition)
        .group_by(runs.c.shadow)
    )
    select = sa.select(*(c for c in runs.c if c.name not in ("details", "report"))).where(runs.c.run_id.in_(latest))
    return [
        Health(run, Ledger(books, run.shadow).open()) for run in books.warehouse.query(select.order_by(runs.c.shadow))
    ]
