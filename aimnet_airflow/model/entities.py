"""An entity that never has a column gets the estimate of its first row in all its rows. Each row's own would differ."""

from dataclasses import replace

import numpy as np
import pandas as pd

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.estimating import estimate
from aimnet_airflow.model.features.identity import draw_seeds
from aimnet_airflow.model.fitted import Model
from aimnet_airflow.model.options import Options
from aimnet_airflow.model.rules.dependencies import Dependency
from aimnet_airflow.model.rules.ruleset import RuleSet
from aimnet_airflow.model.rules.solver import Solver


def with_entity_values(model: Model, frame: pd.DataFrame, gaps: Array, options: Options, draw: int = 0) -> Model:
    """The model, with fresh values for such entities of this frame. `gaps` is [rows, targets]."""
    rules = [rule.as_observed() if isinstance(rule, Dependency) else rule for rule in model.rules.rules]
    model, targets = replace(model, rules=RuleSet(rules)), model.encoding.targets
    if not (dependencies := [rule for rule in rules if isinstance(rule, Dependency) and rule.column in targets]):
        return model
    solver = Solver(model.rules, model.encoding, model.encoding.encode(frame))
    for rule in dependencies:
        target, entities = targets.index(rule.column), rule.entities(solver.view(rule, np.arange(len(frame))))
        lacking = np.flatnonzero(gaps[:, target] & (entities >= 0) & np.isnan(rule.values[entities]))
        _, first, counts = np.unique(entities[lacking], return_index=True, return_counts=True)
        if len(rows := lacking[first[counts > 1]]):
            wanted, seeds = (
                np.tile(np.arange(len(targets)) == target, (len(rows), 1)),
                draw_seeds(frame.iloc[rows], options.seed, draw),
            )
            found = estimate(model, frame.iloc[rows], wanted, options, seeds)
            rule.values[entities[rows]] = solver.as_read(target, found.values[:, target])
            rule.confidence[entities[rows]] = found.confidence[:, target]
    return model
