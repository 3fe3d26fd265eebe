"""Fill the gaps in warehouse tables, and say how sure each estimate is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aimnet_airflow.errors import AimNetError as AimNetError
    from aimnet_airflow.model.imputer import AimNetImputer as AimNetImputer
    from aimnet_airflow.operators.fleet import AimNetListOperator as AimNetListOperator
    from aimnet_airflow.operators.fleet import AimNetMaintenanceOperator as AimNetMaintenanceOperator
    from aimnet_airflow.operators.fleet import AimNetRunOperator as AimNetRunOperator
    from aimnet_airflow.operators.publishing import shadow_asset as shadow_asset
    from aimnet_airflow.operators.steps import AimNetAlertOperator as AimNetAlertOperator
    from aimnet_airflow.operators.steps import AimNetExtractOperator as AimNetExtractOperator
    from aimnet_airflow.operators.steps import AimNetImputeOperator as AimNetImputeOperator
    from aimnet_airflow.operators.steps import AimNetPublishOperator as AimNetPublishOperator
    from aimnet_airflow.operators.steps import AimNetTrainOperator as AimNetTrainOperator
    from aimnet_airflow.operators.steps import AimNetValidateOperator as AimNetValidateOperator
    from aimnet_airflow.pipeline import run_table as run_table
    from aimnet_airflow.task_group import AimNetTaskGroup as AimNetTaskGroup

# Names resolve on first use, so that parsing a DAG loads no torch and using the model loads no Airflow.
_MODULES = {
    "AimNetAlertOperator": "operators.steps",
    "AimNetError": "errors",
    "AimNetExtractOperator": "operators.steps",
    "AimNetImputeOperator": "operators.steps",
    "AimNetImputer": "model.imputer",
    "AimNetListOperator": "operators.fleet",
    "AimNetMaintenanceOperator": "operators.fleet",
    "AimNetPublishOperator": "operators.steps",
    "AimNetRunOperator": "operators.fleet",
    "AimNetTaskGroup": "task_group",
    "AimNetTrainOperator": "operators.steps",
    "AimNetValidateOperator": "operators.steps",
    "run_table": "pipeline",
    "shadow_asset": "operators.publishing",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
