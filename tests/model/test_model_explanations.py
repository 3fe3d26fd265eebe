"""Saying why, and estimating a cell that is observed."""

import numpy as np
import pandas as pd
import pytest

from aimnet_airflow import AimNetImputer
from aimnet_airflow.errors import SettingsError
from aimnet_airflow.model.calibration.scores import Marks, Score


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    net, tax, noise = rng.uniform(0, 100, (3, 1_000)).round(2)
    zone = rng.integers(200, size=1_000)
    frame = pd.DataFrame({"net": net, "tax": tax, "noise": noise, "total": (net + tax).round(2), "zip": zone + 10_000})
    frame["city"] = [f"c{i % 40}" for i in zone]
    frame["band"] = np.array(["low", "middle", "high"])[(net + rng.normal(0, 10, 1_000)).clip(0, 99).astype(int) // 34]
    frame["made_at"] = pd.Timestamp("2020-01-01")
    frame.loc[0, ["total", "city"]] = np.nan
    frame.loc[1, ["net", "total", "band"]] = 34, 34 + tax[1], np.nan
    frame.loc[2, ["total", "city"]] = 3, "c39" if frame.loc[2, "city"] != "c39" else "c0"
    return AimNetImputer().fit(frame), frame


def estimates(imputer, frame):
    model = imputer.model_
    encoding = model.encoding
    found = model.predict(encoding.encode(frame), np.ones((len(frame), len(encoding.targets)), bool))
    return {encoding.targets[part.target]: part.distribution for part in found}


def test_a_number_is_explained_by_its_terms(fitted):
    imputer, frame = fitted
    why, result = imputer.explain(frame, 0, "total"), imputer.impute(frame)
    said = (why.value, why.status, why.confidence, why.low, why.high)
    assert said == tuple(
        part.loc[0, "total"] for part in (result.values, result.status, result.confidence, result.low, result.high)
    )
    assert set(why.relies_on.index[:2]) == {"net", "tax"}
    assert why.relies_on.get("noise", 0) < 0.05


def test_a_category_has_runners_up(fitted):
    imputer, frame = fitted
    why = imputer.explain(frame, 1, "band")
    assert {why.value, why.runners_up.index[0]} == {"low", "middle"}
    assert why.confidence >= why.runners_up.iloc[0] > 0.2 > why.runners_up["high"]
    assert why.confidence + why.runners_up.sum() <= 1 + 1e-9
    assert imputer.explain(frame, 0, "city").relies_on.index[0] == "zip"


@pytest.mark.parametrize(
    ("row", "column", "message"), [(0, "totl", "total"), (0, "made_at", "not filled"), (-1, "total", "names 0")]
)
def test_a_cell_that_cannot_be_explained_says_why(fitted, row, column, message):
    with pytest.raises(SettingsError, match=message):
        fitted[0].explain(fitted[1], row, column)


def test_an_observed_cell_of_a_new_row_is_estimated_as_if_it_were_a_gap(fitted):
    imputer, frame = fitted
    new = frame[:50].assign(noise=frame["noise"] + 0.001)
    for name, found in estimates(imputer, new).items():
        blank = estimates(imputer, new.assign(**{name: np.nan}))[name]
        for part, array in vars(found).items():
            if isinstance(array, np.ndarray):
                np.testing.assert_array_equal(array, getattr(blank, part))


def test_a_wrong_cell_that_was_learnt_from_does_not_vouch_for_itself(fitted):
    imputer, frame = fitted
    total, city = imputer.explain(frame, 2, "total"), imputer.explain(frame, 2, "city")
    assert total.status is None
    assert total.value == pytest.approx(frame.loc[2, "net"] + frame.loc[2, "tax"])
    assert city.value == f"c{(frame.loc[2, 'zip'] - 10_000) % 40}"
    assert city.runners_up.get(frame.loc[2, "city"], 0) < 0.05
    noise = estimates(imputer, frame)["noise"].likely()
    assert np.square(noise - frame["noise"]).mean() > 0.9 * frame["noise"].var()


def test_no_accuracy_is_promised_at_a_confidence_that_few_held_out_cells_reach():
    confidence = np.repeat([0.6, 0.85, 0.95], [100, 17, 3])
    right = np.arange(120) % 2 == 0
    assert Score.of("accuracy", Marks(right, confidence, 1.0 * right, 1.0 * right), True).right_at == [
        0.5,
        0.5,
        None,
        None,
    ]
