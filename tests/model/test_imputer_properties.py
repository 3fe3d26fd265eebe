"""What holds for any table."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from aimnet_airflow import AimNetImputer
from aimnet_airflow.errors import DamagedModelError
from aimnet_airflow.model.features import sampling

BRIEF = {"steps": 5}
repeatable = settings(deadline=None, derandomize=True, database=None)
CELLS = [
    (st.floats(-1e15, 1e15) | st.sampled_from([np.inf, 0.0]), "float64"),
    (st.integers(-5, 5), "Int8"),
    (st.integers(-(2**63), 2**63 - 1), "Int64"),
    (st.booleans(), "boolean"),
    (st.sampled_from(["a", "b", "", "ü"]), "str"),
    (st.sampled_from(["a", "b", "c"]), "category"),
    (st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2030, 1, 1)), "datetime64[us]"),
]


@st.composite
def frames(draw):
    n, kinds = draw(st.integers(0, 60)), draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
    columns = [pd.Series(draw(st.lists(c | st.none(), min_size=n, max_size=n)), dtype=dtype) for c, dtype in kinds]
    return pd.DataFrame({f"c{i}": column for i, column in enumerate(columns)})


def assert_same(first, second):
    for part in ("values", "status", "confidence", "low", "high", "tolerance"):
        pd.testing.assert_frame_equal(getattr(first, part), getattr(second, part), check_exact=True)


def shop(n):
    """A table on which every predictor has something to say."""
    rng = np.random.default_rng(0)
    lat, lon, net = rng.random((3, n))
    cell = (lat * 20).astype(int) * 20 + (lon * 20).astype(int)
    frame = pd.DataFrame({"lat": lat, "lon": lon, "net": net, "tax": net * lat, "total": net + net * lat})
    frame = frame.assign(
        block=[f"b{i}" for i in cell], town=[f"t{i // 25}" for i in cell], big=np.where(net > 0.5, "y", "n")
    )
    return frame.mask(rng.random(frame.shape) < 0.15)


@pytest.fixture(scope="module")
def fitted():
    frame = shop(7_000)
    imputer = AimNetImputer(config={"steps": 60}).fit(frame)
    return imputer, frame, imputer.impute(frame)


@given(frames(), st.booleans())
@settings(repeatable, max_examples=60)
def test_observed_cells_never_change_and_every_estimate_has_a_confidence(frame, named):
    before = frame.copy()
    columns = list(frame.select_dtypes(exclude="datetime")) if named else None
    result = AimNetImputer(columns=columns, config=BRIEF).fit(frame).impute(frame)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(result.values.mask(frame.isna()), frame, check_exact=True)
    imputed = (frame.isna() & result.values.notna()).to_numpy()
    assert (imputed == (result.status == "imputed").to_numpy()).all()
    confidence = result.confidence.to_numpy()[imputed]
    assert ((confidence >= 0) & (confidence <= 1)).all()
    assert not (result.low > result.high).any(axis=None)


@given(frames(), st.integers(0, 2**32))
@settings(repeatable, max_examples=20)
def test_the_same_seed_gives_the_same_model_and_loading_changes_nothing(frame, seed):
    first, second = (AimNetImputer(seed, list(frame.select_dtypes("number")), config=BRIEF).fit(frame) for _ in "12")
    assert first.to_bytes() == second.to_bytes()
    assert_same(AimNetImputer.from_bytes(first.to_bytes()).impute(frame), first.impute(frame))


@given(st.integers(1, 3) | st.integers(1, 1_500), st.integers(0, 1_000))
@settings(repeatable, max_examples=20)
def test_an_answer_does_not_depend_on_batch_or_order(fitted, size, seed):
    imputer, frame, whole = fitted
    rows = np.random.default_rng(seed).integers(len(frame), size=size)
    expected = type(whole)(*(part.iloc[rows] for part in vars(whole).values()))
    assert_same(imputer.impute(frame.iloc[rows]), expected)


def test_a_model_with_every_predictor_is_repeatable_and_survives_a_file(fitted, tmp_path):
    imputer, frame, whole = fitted
    linear, counts, knn = imputer.model_.ensemble.others
    assert any(linear.on_plain_scale) and any(counts.tables) and all(knn.metrics) and imputer.rules_
    imputer.save(tmp_path / "model")
    assert_same(AimNetImputer.load(tmp_path / "model").impute(frame), whole)
    assert clone(imputer).fit(frame).to_bytes() == imputer.to_bytes()
    assert clone(imputer).set_params(seed=1).fit(frame).impute(frame).confidence.compare(whole.confidence).size


def test_a_damaged_model_is_refused(fitted):
    data = fitted[0].to_bytes()
    middle = len(data) // 2
    for damaged in (data[:middle], data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]):
        with pytest.raises(DamagedModelError):
            AimNetImputer.from_bytes(damaged)


def test_it_works_inside_a_scikit_learn_pipeline():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(400, 1)) + rng.normal(0, 0.1, (400, 3)), columns=list("abc"))
    y = x.sum(axis=1)
    x.loc[::4, "a"] = np.nan
    pipeline = clone(make_pipeline(AimNetImputer(), LinearRegression())).set_params(aimnetimputer__seed=3)
    assert pipeline.fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.99


@pytest.mark.parametrize("n", [0, 1, 2, 3, 5, 10, 21, 30])
@pytest.mark.parametrize("columns", [["net"], ["big"], ["net", "big", "empty"]])
def test_tiny_frames_keep_their_shape_and_an_empty_column_stays_empty(n, columns):
    frame = shop(30).assign(empty=np.nan)[columns][:n]
    filled = AimNetImputer(columns=columns, config=BRIEF).fit_transform(frame)
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)
    assert filled.notna().all().tolist() == [n == 0 or frame[name].notna().any() for name in columns]


def test_every_dtype_comes_back_as_it_went_in():
    n = np.arange(120) % 12
    numbers = ["float32", "Float64", "Int16", "UInt64", "int64[pyarrow]", "double[pyarrow]"]
    filled_kinds = {dtype: pd.array(n, dtype) for dtype in numbers} | {
        "boolean": pd.array(n > 5, "boolean"),
        "category": pd.Categorical(n),
        "text": pd.array(n.astype(str), "string"),
        "object": pd.Series(n.astype(str), dtype=object),
        "decimal": [Decimal(int(i)) / 4 for i in n],
    }
    carried = {
        "moment": pd.to_datetime(n, unit="D", utc=True),
        "span": pd.to_timedelta(n, unit="h"),
        "period": pd.period_range("2020", periods=120, freq="M"),
        "interval": pd.interval_range(0.0, 120.0),
        "complex": n + 1j,
        "list": [[i] for i in n],
    }
    frame = pd.DataFrame(filled_kinds | carried)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    filled = AimNetImputer().fit_transform(frame)
    pd.testing.assert_series_equal(filled.dtypes, frame.dtypes)
    pd.testing.assert_frame_equal(filled[list(carried)], frame[list(carried)])
    assert filled[list(filled_kinds)].notna().all(axis=None)


def test_a_thousand_columns_are_filled():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 1)) + rng.normal(0, 0.1, (60, 1_000)))
    gappy = frame.copy()
    gappy.iloc[0, ::100] = np.nan
    filled = AimNetImputer(columns=list(range(0, 1_000, 10)), config={"steps": 20}).fit_transform(gappy)
    assert (filled - frame).abs().max(axis=None, skipna=False) < 0.5


def test_the_sample_of_a_large_table_is_bounded_and_keeps_rare_values(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_ROWS", 1_000)
    frame = pd.DataFrame({"kind": ["common"] * 49_960 + [f"rare{i // 2}" for i in range(40)], "x": range(50_000)})
    rows = sampling.training_rows(frame.assign(tags=[[]] * 50_000), seed=0)
    assert len(set(rows)) == len(rows) == 1_000
    assert set(range(49_960, 50_000)) <= set(rows)
