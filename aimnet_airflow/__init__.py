"""Fill the gaps in warehouse tables, and say how sure each estimate is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aimnet_airflow.errors import AimNetError as AimNetError
    from aimnet_airflow.model.imputer import AimNetImputer as AimNetImputer
    from aimnet_airflow.operators import AimNetAlertOperator as AimNetAlertOperator
    from aimnet_airflow.operators import AimNetExtractOperator as AimNetExtractOperator
    from aimnet_airflow.operators import AimNetImputeOperator as AimNetImputeOperator
    from aimnet_airflow.operators import AimNetPublishOperator as AimNetPublishOperator
    from aimnet_airflow.operators import AimNetTrainOperator as AimNetTrainOperator
    from aimnet_airflow.operators import AimNetValidateOperator as AimNetValidateOperator
    from aimnet_airflow.operators import shadow_asset as shadow_asset
    from aimnet_airflow.pipeline import run_table as run_table
    from aimnet_airflow.task_group import AimNetTaskGroup as AimNetTaskGroup

# Names resolve on first use, so that parsing a DAG loads no torch and using the model loads no Airflow.
_MODULES = {
    "AimNetAlertOperator": "operators",
    "AimNetError": "errors",
    "AimNetExtractOperator": "operators",
    "AimNetImputeOperator": "operators",
    "AimNetImputer": "model.imputer",
    "AimNetPublishOperator": "operators",
    "AimNetTaskGroup": "task_group",
    "AimNetTrainOperator": "operators",
    "AimNetValidateOperator": "operators",
    "run_table": "pipeline",
    "shadow_asset": "operators",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
