"""Fill three real tables: New York's weather, planes and flights of 2013."""

from airflow.sdk import DAG

from aimnet_airflow import AimNetTaskGroup

TIMES = ["arr_time", "arr_delay", "air_time"]

with DAG("aimnet_demo"):
    # A NULL wind_gust means that there was no gust, so it is left out.
    AimNetTaskGroup("weather", conn_id="warehouse", table="weather", exclude="wind_gust")

    AimNetTaskGroup("planes", conn_id="warehouse", table="planes")

    # A flight that never left has no arrival. Only those that did leave have times to estimate.
    AimNetTaskGroup(
        "flights",
        conn_id="warehouse",
        table="flights",
        columns=TIMES,
        only_where=dict.fromkeys(TIMES, "dep_time IS NOT NULL"),
    )
