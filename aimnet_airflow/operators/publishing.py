"""How an operator tells Airflow of a published shadow: its Asset, its lineage, its report and its log."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow.sdk import Asset, AssetAlias, Context

from aimnet_airflow.links import ReportLink
from aimnet_airflow.names import split_name
from aimnet_airflow.operators.base import WarehouseOperator

if TYPE_CHECKING:
    from aimnet_airflow.state.run import Run


def shadow_asset(conn_id: str, table: str) -> Asset:
    """The Asset that gets an event whenever this source table's shadow is published. Schedule other DAGs on it."""
    parts = [part.lower() for part in split_name(table)]
    return Asset(f"aimnet://{quote(conn_id, safe='')}/{'/'.join(quote(part, safe='') for part in parts)}/shadow")


ALIAS = "aimnet"


class Publisher(WarehouseOperator):
    operator_extra_links = (ReportLink(),)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._published: Run | None = None
        if AssetAlias(ALIAS) in self.outlets:
            return
        if isinstance(self.table, str) and "{" not in f"{self.conn_id}{self.table}":
            self.outlets = [*self.outlets, shadow_asset(self.conn_id, self.table)]
        elif self.table is not None:
            self.outlets = [*self.outlets, AssetAlias(ALIAS)]  # A templated name is known only when the task runs.

    def announce(self, run: "Run", context: Context) -> dict[str, Any]:
        from aimnet_airflow.summary import brief, summarise
        from aimnet_airflow.terminal import as_text

        self._published, summary = run, summarise(run.record, run.id, run.status)
        self.log.info("\n%s", as_text(summary))
        for outlet in self.outlets:
            if outlet == AssetAlias(ALIAS):
                context["outlet_events"][outlet].add(shadow_asset(self.conn_id, str(self.table)), brief(summary))
            elif isinstance(outlet, Asset):
                context["outlet_events"][outlet].extra = brief(summary)
        return brief(summary)

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        from aimnet_airflow.lineage import run_lineage

        return self._published and run_lineage(self.conn_id, self._published.record)
