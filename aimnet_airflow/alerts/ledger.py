"""An alert's life: it opens, stays open without being sent again, and is resolved or accepted."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from aimnet_airflow.settings import DATA_RULES
from aimnet_airflow.state.books import Books, now
from aimnet_airflow.state.record import Finding
from aimnet_airflow.state.run import Run


class Ledger:
    def __init__(self, books: Books, shadow: str) -> None:
        self._books, self._warehouse, self._alerts, self._shadow = books, books.warehouse, books.alerts, shadow

    def locked(self) -> Any:
        return self._warehouse.transaction(lock=f"alerts {self._shadow}")

    def _select(self, condition: sa.ColumnElement[bool]) -> Sequence[Any]:
        ours = self._alerts.select().where((self._alerts.c.shadow == self._shadow) & condition)
        return self._warehouse.query(ours.order_by(self._alerts.c.alert_id))

    def _change(self, alert: Any, **values: Any) -> None:
        self._warehouse.execute(self._alerts.update().where(self._alerts.c.alert_id == alert.alert_id).values(**values))

    def open(self) -> Sequence[Any]:
        return self._select(self._alerts.c.status == "open")

    def record(self, run: Run, findings: list[Finding], resolve: bool, deliver: bool) -> None:
        """`resolve`: the run evaluated every rule, so what it did not find has recovered. Safe to repeat."""
        with self.locked():
            live = self._select((self._alerts.c.status == "open") | (self._alerts.c.last_run_id >= run.id))
            known = {(alert.rule, alert.column_name, alert.subject): alert for alert in live}
            for finding in findings:
                values = {"severity": finding.severity, "message": finding.message, "last_run_id": run.id}
                alert = known.pop(finding.identity, None)
                if finding.rule == "schema_change" and not run.done:
                    continue  # Every run finds it again until one publishes.
                if alert is None or (alert.status, alert.last_run_id) == ("resolved", run.id):
                    # A schema change is news once, and is no fault to recover from.
                    values |= {"status": "noted" if finding.rule == "schema_change" else "open", "due": deliver}
                    values |= {"rule": finding.rule, "column_name": finding.column, "subject": finding.subject}
                    values |= {"shadow": self._shadow, "first_run_id": run.id, "opened_at": now(), "delivered": {}}
                    self._warehouse.execute(self._alerts.insert().values(**values))
                elif alert.status == "open" and alert.last_run_id <= run.id:
                    graver = (alert.severity, finding.severity) == ("warning", "critical")
                    self._change(alert, **values, delivered={} if graver else alert.delivered)
            for alert in known.values() if resolve else ():
                if alert.status == "open" and alert.last_run_id <= run.id and self._looked_again(run, alert):
                    self._change(alert, status="resolved", closed_at=now(), due=alert.due or bool(alert.delivered))

    def _looked_again(self, run: Run, alert: Any) -> bool:
        """A slice or a few changed rows do not show that the whole table has recovered."""
        if run.record.scope == "whole" or alert.rule == "run_failed":
            return True
        runs = self._books.runs
        scope = self._warehouse.value(sa.select(runs.c.scope).where(runs.c.run_id == alert.last_run_id))
        return bool(run.record.rows) and scope == run.record.scope

    def unsent(self, channel: str) -> list[Any]:
        """What this notifier has yet to be told."""
        alerts = self._select((self._alerts.c.status == "open") | self._alerts.c.due)
        return [alert for alert in alerts if alert.delivered.get(channel) != alert.status]

    def mark_sent(self, channel: str, alerts: list[Any]) -> None:
        with self.locked():
            for alert in alerts:
                (fresh,) = self._select(self._alerts.c.alert_id == alert.alert_id)
                self._change(alert, delivered=fresh.delivered | {channel: alert.status})

    def settle(self, channels: list[str]) -> None:
        """Stop carrying the alerts that every notifier has been told of."""
        with self.locked():
            for alert in self._select(self._alerts.c.due):
                if all(alert.delivered.get(channel) == alert.status for channel in channels):
                    self._change(alert, due=False)

    def accept(self, rule: str | None = None, column: str | None = None) -> list[Any]:
        """Take what these open alerts found as the new normal. Returns them."""
        runs, stats, models = self._books.runs, self._books.column_stats, self._books.models
        with self.locked():
            chosen = [
                a
                for a in self.open()
                if a.rule in DATA_RULES and rule in (None, a.rule) and column in (None, a.column_name)
            ]
            for alert in chosen:
                self._change(alert, status="accepted", closed_at=now(), due=False)
                if alert.rule == "row_count":
                    self._warehouse.execute(
                        runs.update().where(runs.c.run_id == alert.last_run_id).values(healthy=True)
                    )
                    continue
                # The column's baseline starts again, so that going back to the old ways is noticed too.
                ours = stats.c.run_id.in_(sa.select(runs.c.run_id).where(runs.c.shadow == self._shadow))
                start = stats.update().where(ours & (stats.c.column_name == alert.column_name))
                self._warehouse.execute(start.values(healthy=stats.c.run_id == alert.last_run_id))
                if alert.rule != "null_share":
                    self._warehouse.execute(
                        models.update().where(models.c.shadow == self._shadow).values(outdated=True)
                    )
        return chosen
