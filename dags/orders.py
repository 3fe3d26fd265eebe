"""The smallest DAG: sales.orders is filled into sales_shadow.orders."""

from airflow.sdk import DAG

from aimnet_airflow import AimNetTaskGroup

with DAG("aimnet_orders", schedule="@daily"):
    AimNetTaskGroup(group_id="orders", conn_id="warehouse", table="sales.orders")
