"""From a frame to a trained model, step by step."""

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array, Label
from aimnet_airflow.model.calibration.blocks import find_holdouts
from aimnet_airflow.model.config import config_for
from aimnet_airflow.model.estimating import estimate
from aimnet_airflow.model.features.encoding import Cells, Encoding
from aimnet_airflow.model.features.identity import draw_seeds
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.model.features.series import find_series
from aimnet_airflow.model.features.tolerances import set_tolerances
from aimnet_airflow.model.fitted import Model
from aimnet_airflow.model.missingness.null_rules import NullRules
from aimnet_airflow.model.missingness.verdicts import gaps_of
from aimnet_airflow.model.options import Options
from aimnet_airflow.model.predictors.training import Progress
from aimnet_airflow.model.rules.dependencies import Dependency
from aimnet_airflow.model.rules.ruleset import RuleSet
from aimnet_airflow.model.rules.solver import Solver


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
    _give_each_entity_one_value(model, frame, cells, np.column_stack(list(gaps.values())), options)
    return model


def _give_each_entity_one_value(model: Model, frame: pd.DataFrame, cells: Cells, gaps: Array, options: Options) -> None:
    """An entity that never has a column gets the estimate of its first row in all. Each row's own would differ."""
    solver, targets = Solver(model.rules, model.encoding, cells), model.encoding.targets
    for rule in model.rules.rules:
        if not isinstance(rule, Dependency) or rule.column not in targets:
            continue
        target, entities = targets.index(rule.column), rule.entities(solver.view(rule, np.arange(len(cells))))
        lacking = np.flatnonzero(gaps[:, target] & (entities >= 0) & np.isnan(rule.values[entities]))
        _, first, counts = np.unique(entities[lacking], return_index=True, return_counts=True)
        if len(rows := lacking[first[counts > 1]]):
            wanted = np.tile(np.arange(len(targets)) == target, (len(rows), 1))
            found = estimate(model, frame.iloc[rows], wanted, options, draw_seeds(frame.iloc[rows], options.seed, 0))
            rule.values[entities[rows]] = solver.as_read(target, found.values[:, target])
            rule.confidence[entities[rows]] = found.confidence[:, target]
