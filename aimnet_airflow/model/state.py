"""All that a fitted imputer holds, and so all that is saved."""

from dataclasses import dataclass
from typing import Any

from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.fitted import Model
from aimnet_airflow.model.missingness.null_rules import NullRules


@dataclass
class State:
    parameters: dict[str, Any]  # the constructor's
    roles: dict[Label, Role]
    null_rules: NullRules
    model: Model | None  # None if no column can be learnt
