"""The tolerances that a column's own values cannot give: the user's, and a counter's."""

import numpy as np
import pandas as pd

from aimnet_airflow.model.features.encoding import Encoding
from aimnet_airflow.model.features.series import Series
from aimnet_airflow.model.features.values import as_numbers
from aimnet_airflow.model.options import OTHER_COLUMNS, Options


def set_tolerances(frame: pd.DataFrame, encoding: Encoding, series: Series | None, options: Options) -> None:
    for feature in encoding.numeric[: encoding.n_number_targets]:
        scale, given = feature.scale, options.tolerance.get(feature.column, options.tolerance.get(OTHER_COLUMNS))
        if given is not None:
            distance, share = (np.inf, float(given[:-1]) / 100) if isinstance(given, str) else (given, 0.0)
            scale.tolerance, scale.share = (np.full_like(scale.centre, x)[()] for x in (distance, share))
        elif (
            series
            and feature.column not in series.time_columns
            and scale.is_linear
            and (step := series.counter_step(as_numbers(frame[feature.column])))
        ):
            # A counter is read for its steps, and an estimate that is a whole step off makes it run backwards.
            scale.tolerance = np.minimum(scale.tolerance, step / 2)
