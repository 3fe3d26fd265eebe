"""Fill a table whenever the task that loads it reports its Asset."""

from airflow.sdk import DAG, Asset

from aimnet_airflow import AimNetTaskGroup

with DAG("aimnet_on_source_update", schedule=[Asset("sales.orders")]):
    AimNetTaskGroup("orders", conn_id="warehouse", table="sales.orders", shadow_table="orders_fresh")
