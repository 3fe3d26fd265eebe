"""The imputer among arrays, scikit-learn and Arrow."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from aimnet_airflow import AimNetImputer
from aimnet_airflow.errors import SettingsError


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 1)) + rng.normal(0, 0.1, (400, 3)), columns=list("abc"))
    return frame.mask(rng.random(frame.shape) < 0.1)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("width", [2, 4])
def test_an_array_of_another_width_is_refused(frame, width, wrap):
    imputer = AimNetImputer().fit(frame.to_numpy())
    with pytest.raises(SettingsError, match=f"fitted on 3 columns, and this array has {width}"):
        imputer.transform(wrap(np.ones((5, width))))


def test_an_array_takes_the_names_of_the_frame_that_was_fitted(frame):
    imputer = AimNetImputer().fit(frame)
    pd.testing.assert_frame_equal(imputer.transform(frame.to_numpy()), imputer.transform(frame))


def test_without_withholding_a_pipeline_gets_no_nan(frame):
    rng, y = np.random.default_rng(1), frame.mean(axis=1).fillna(0)
    frame["noise"] = pd.Series(rng.normal(size=400)).mask(rng.random(400) < 0.2)
    frame["mostly_null"], frame["constant"] = (
        frame["a"].where(frame.index % 30 == 0),
        np.where(frame.index % 9, 1, np.nan),
    )
    frame["fact"] = frame["b"].where(frame["a"] > 0)
    assert make_pipeline(AimNetImputer(withhold=False), Ridge()).fit(frame, y).score(frame, y) > 0.95


def test_feature_names_pass_through(frame):
    assert list(make_pipeline(StandardScaler(), AimNetImputer()).fit(frame).get_feature_names_out()) == list("abc")
    assert list(AimNetImputer().fit(frame).get_feature_names_out()) == list("abc")
    assert list(AimNetImputer().fit(frame.to_numpy()).get_feature_names_out()) == ["x0", "x1", "x2"]


@pytest.mark.parametrize("values", [["low", "high"], [10, 20]])
def test_an_arrow_dictionary_is_filled_as_a_category(frame, values):
    truth = [values[int(x > 0)] for x in frame["a"].fillna(0)]
    column = pa.array(truth, mask=np.arange(400) % 5 == 0).dictionary_encode()
    frame = frame.fillna(0).assign(level=pd.arrays.ArrowExtensionArray(column))
    filled = AimNetImputer().fit_transform(frame)
    assert filled["level"].dtype == frame["level"].dtype
    assert np.mean(np.array(filled["level"].tolist()) == truth) > 0.98
