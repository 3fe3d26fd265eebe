"""Fill one day at a time. Each run replaces only its own day in the shadow."""

from airflow.sdk import DAG, CronDataIntervalTimetable

from aimnet_airflow import AimNetTaskGroup

# Airflow's default cron timetable has intervals of no width, which would select no rows.
with DAG("aimnet_daily_slices", schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC")):
    AimNetTaskGroup(
        group_id="orders",
        conn_id="warehouse",
        table="sales.orders",
        where="ordered_on >= '{{ data_interval_start | ds }}' AND ordered_on < '{{ data_interval_end | ds }}'",
        shadow_table="orders_by_day",
    )
