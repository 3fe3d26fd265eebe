"""Validate before filling, keep only confident estimates, and start another DAG when the shadow is published."""

from airflow.sdk import DAG, task

from aimnet_airflow import AimNetTaskGroup, shadow_asset

with DAG("aimnet_validated"):
    orders = AimNetTaskGroup(
        group_id="orders",
        conn_id="warehouse",
        table="sales.orders",
        shadow_table="orders_checked",
        key="order_id",
        min_confidence=0.8,
        expectations=[
            {"type": "expect_column_values_to_be_between", "column": "total", "min_value": 0},
            {"type": "expect_column_values_to_not_be_null", "column": "currency"},
            {"type": "expect_table_row_count_to_be_between", "min_value": 1000, "severity": "warning"},
        ],
    )

    @task
    def announce(summary: dict) -> None:
        print(f"{summary['filled']} gaps were filled in {summary['shadow']}")

    announce(orders.publish.output)

with DAG("aimnet_after_orders", schedule=[shadow_asset("warehouse", "sales.orders")]):

    @task
    def refresh_dashboard() -> None:
        print("The shadow has new rows.")

    refresh_dashboard()
