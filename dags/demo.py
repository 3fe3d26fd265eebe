"""Fill three real tables: New York's weather, planes and flights of 2013."""

from airflow.sdk import DAG

from aimnet_airflow import AimNetTaskGroup

with DAG("aimnet_demo"):
    # A NULL wind_gust means that there was no gust. The sensors' outages are gaps.
    AimNetTaskGroup("weather", conn_id="warehouse", table="weather", nulls={"wind_gust": "fact"})

    AimNetTaskGroup("planes", conn_id="warehouse", table="planes")

    # A cancelled flight has no times. With no settings, they stay NULL and await review.
    AimNetTaskGroup("flights", conn_id="warehouse", table="flights")
