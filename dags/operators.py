"""The operators on their own, here so that training can have another queue."""

from airflow.sdk import DAG

from aimnet_airflow import (
    AimNetExtractOperator,
    AimNetImputeOperator,
    AimNetPublishOperator,
    AimNetTrainOperator,
    AimNetValidateOperator,
)

with DAG("aimnet_operators", default_args={"conn_id": "warehouse", "table": "sales.orders"}):
    (
        AimNetExtractOperator(task_id="extract", settings={"columns": ["currency"], "shadow_table": "currencies"})
        >> AimNetValidateOperator(task_id="validate")
        >> AimNetTrainOperator(task_id="train", queue="gpu")
        >> AimNetImputeOperator(task_id="impute")
        >> AimNetPublishOperator(task_id="publish")
    )
