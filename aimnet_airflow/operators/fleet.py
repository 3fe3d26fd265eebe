"""Operators for many tables: list them, run each whole, and prune."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import AssetAlias, Context

from aimnet_airflow.errors import AimNetError, TransientError
from aimnet_airflow.links import REPORT_XCOM, report_url
from aimnet_airflow.operators.base import WarehouseOperator, period_end
from aimnet_airflow.operators.publishing import ALIAS, Publisher

if TYPE_CHECKING:
    from aimnet_airflow.fleet.plan import Plan
    from aimnet_airflow.warehouse.base import Warehouse


class _PlanOperator(WarehouseOperator):
    template_fields: Sequence[str] = (*WarehouseOperator.template_fields, "config", "manifest")

    def __init__(self, *, config: str | None = None, manifest: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config and str(config)
        self.manifest = manifest and str(manifest)

    def plan(self) -> "Plan":
        from aimnet_airflow.fleet.plan import Plan

        return Plan.read(*(self._path(path) if path else None for path in (self.config, self.manifest)))


class AimNetListOperator(_PlanOperator):
    """Returns the names of the tables to fill, to map `AimNetRunOperator` over.

    :param conn_id: A postgres or sqlite connection. (templated)
    :param config: A YAML file of defaults and tables. (templated)
    :param manifest: dbt's manifest.json. (templated)
    :param table: A pattern such as `sales.*`, in place of the file's tables. (templated)
    """

    def work(self, warehouse: "Warehouse", context: Context) -> list[str]:
        plan = self.plan()
        tables = list(plan.tables(warehouse, self.table))
        for note in plan.notes:
            self.log.warning("%s", note)
        return tables


class AimNetRunOperator(_PlanOperator, Publisher):
    """One table's whole run in one task, alerts included. Unlike a task group, it can be mapped.

    :param conn_id: A postgres or sqlite connection. (templated)
    :param table: The source table or view. (templated)
    :param config: A YAML file from which the table takes its settings; `where` in it is templated. (templated)
    :param manifest: dbt's manifest.json, likewise. (templated)
    :param settings: Settings that override those.
    :param notifiers: Airflow notifiers that are told of alerts.
    """

    def __init__(self, *, table: str, notifiers: Any = (), **kwargs: Any) -> None:
        super().__init__(table=table, **kwargs)
        self.notifiers = notifiers

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        # A mapped task is declared before any instance exists, so it would lack the outlet.
        return super().partial(**kwargs | {"outlets": [*kwargs.get("outlets", ()), AssetAlias(ALIAS)]})

    def work(self, warehouse: "Warehouse", context: Context) -> dict[str, Any]:
        from aimnet_airflow.notify import announce_failure, channels
        from aimnet_airflow.pipeline import complete
        from aimnet_airflow.steps.alert import alert
        from aimnet_airflow.steps.extract import extract

        try:
            plan = self.plan()
            ((table, given), *_) = plan.tables(warehouse, self.table).items()
            where = self.settings.get("where") or (plan.defaults | given).get("where")
            settings = plan.settings(given | self._settings() | {"where": self.render_template(where, context)})
            run = extract(warehouse, table, settings, period_end(context), self.dag_id)
        except AimNetError as error:
            if not isinstance(error, TransientError) or context["ti"].try_number > (self.retries or 0):
                announce_failure(self.notifiers, context, str(self.table))
            raise
        context["ti"].xcom_push(REPORT_XCOM, run.reference | {"conn_id": self.conn_id})
        url = report_url(context["ti"], absolute=True)
        complete(run, tell=lambda run: alert(run, channels(self.notifiers, context), url))
        return self.announce(run, context)


class AimNetMaintenanceOperator(WarehouseOperator):
    """Prunes old models, old runs and dead runs' leftovers; never a current or pinned model. Returns the counts.

    :param conn_id: A postgres or sqlite connection. (templated)
    :param keep_models: How many of each shadow's newest versions stay.
    :param keep_days: How long a run that nothing refers to stays.
    """

    def __init__(
        self, *, keep_models: int = 5, keep_days: float = 90, state_schema: str = "aimnet", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.keep_models = keep_models
        self.keep_days = keep_days
        self.state_schema = state_schema

    def work(self, warehouse: "Warehouse", context: Context) -> dict[str, int]:
        from aimnet_airflow.fleet.prune import prune
        from aimnet_airflow.state.books import Books

        return prune(Books(warehouse, self.state_schema), self.keep_models, self.keep_days)
