"""From a frame to a trained model, step by step."""

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.calibration.blocks import find_holdouts
from aimnet_airflow.model.config import config_for
from aimnet_airflow.model.entities import with_entity_values
from aimnet_airflow.model.features.encoding import Encoding
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.features.series import find_series
from aimnet_airflow.model.features.tolerances import set_tolerances
from aimnet_airflow.model.fitted import Model
from aimnet_airflow.model.missingness.null_rules import NullRules
from aimnet_airflow.model.missingness.verdicts import gaps_of
from aimnet_airflow.model.options import Options
from aimnet_airflow.model.predictors.training import Progress
from aimnet_airflow.model.rules.ruleset import RuleSet


def learn(
    frame: pd.DataFrame, roles: dict[Label, Role], null_rules: NullRules, options: Options, progress: Progress
) -> Model | None:
    """None if no column can be learnt."""
    config = config_for(len(frame), sum(role.kind != "unused" for role in roles.values()), options.config)
    encoding = Encoding.fit(frame, roles, options.groups, plain=not config.scales)
    if not encoding.targets:
        return None
    cells, series = encoding.encode(frame), find_series(frame, roles)
    set_tolerances(frame, encoding, series, options)
    rules = RuleSet.fit(cells, encoding) if config.rules else RuleSet([])
    gaps = {name: gaps_of(null_rules, name, options, frame) for name in encoding.targets}
    holdouts = find_holdouts(frame, gaps, series, np.random.default_rng(options.seed))
    by_target = {encoding.targets.index(name): holdout for name, holdout in holdouts.items()}
    # A column with no gap is scored as if its other NULLs were gaps, which is what its reader would take the score for.
    scored = np.column_stack([rows if rows.any() else frame[name].isna().to_numpy() for name, rows in gaps.items()])
    model = Model.fit(cells, scored, by_target, rules, encoding, config, options, progress)
    return with_entity_values(model, frame, np.column_stack(list(gaps.values())), options)
