"""Every night: fill each table that nightly.yml names, in a task of its own, then prune."""

from airflow.sdk import DAG

from aimnet_airflow import AimNetListOperator, AimNetMaintenanceOperator, AimNetRunOperator

with DAG("aimnet_nightly", schedule="0 3 * * *", max_active_runs=1, default_args={"conn_id": "warehouse"}):
    tables = AimNetListOperator(task_id="tables", config="nightly.yml")
    fill = AimNetRunOperator.partial(task_id="fill", config="nightly.yml", retries=2).expand(table=tables.output)
    # Not after `fill`: as the only last task, its success would hide a table's failure.
    tables >> AimNetMaintenanceOperator(task_id="prune", keep_models=5, keep_days=90)
