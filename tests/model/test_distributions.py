"""A number's distribution: point masses, scales, markers, tolerances and draws."""

import numpy as np
import pandas as pd
import pytest

from aimnet_airflow import AimNetImputer
from aimnet_airflow.errors import SettingsError
from aimnet_airflow.model.features.roles import assign_roles
from aimnet_airflow.model.options import Options

N = 4_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def hide(truth, columns, share=0.25):
    gaps = np.random.default_rng(1).random(truth.shape) < share
    return truth.mask(gaps & truth.columns.isin(columns))


def at_gaps(truth, column, **settings):
    """The truth beside each gap's estimate and its companions."""
    gappy = hide(truth, [column])
    result = AimNetImputer(**settings).fit(gappy).impute(gappy)
    found = pd.DataFrame({part: frame[column] for part, frame in vars(result).items()}).join(
        truth.rename(columns={column: "truth"})
    )
    found["right"] = (found["values"] - found["truth"]).abs() <= found["tolerance"] * (1 + 1e-9)
    return found[gappy[column].isna()]


def claims(rng, n=20_000):
    risk = rng.random(n)
    paid = np.where(rng.random(n) < 0.7 * risk**2, 150 + rng.lognormal(6, 0.6, n), 0)
    return pd.DataFrame({"risk": risk, "paid": paid.round(2)})


def test_a_mostly_zero_amount_is_zero_or_a_possible_amount(rng):
    found = at_gaps(claims(rng), "paid", columns="paid")
    assert ((found["values"] == 0) | (found["values"] >= 150)).all()
    assert (found["values"] > 0).any()
    assert found["confidence"].mean() == pytest.approx(found["right"].mean(), abs=0.04)
    assert 0.88 <= found["truth"].between(found["low"], found["high"]).mean() <= 0.97


@pytest.mark.parametrize("estimate", ["mean", "draw"])
def test_means_and_draws_keep_the_total_of_a_mostly_zero_amount(rng, estimate):
    found = at_gaps(claims(rng), "paid", estimate=estimate, columns="paid")
    assert found["values"].sum() == pytest.approx(found["truth"].sum(), rel=0.15)


def test_a_value_is_not_put_between_two_clusters(rng):
    side = rng.random(N)
    truth = pd.DataFrame({"side": side, "weight": np.where(rng.random(N) < side, 100, 60) + rng.normal(size=N)})
    for estimate in ("likely", "draw"):
        assert not at_gaps(truth, "weight", columns="weight", estimate=estimate)["values"].between(65, 95).any()


def test_a_price_is_one_that_was_charged_for_its_product(rng):
    product, large = rng.integers(150, size=N), rng.random(N) < 0.3
    price = (rng.uniform(3, 90, 150)[product] * np.where(large, 0.85, 1)).round(2)
    found = at_gaps(pd.DataFrame({"product": [f"p{p}" for p in product], "large": large, "price": price}), "price")
    assert (found["values"] == found["truth"]).mean() > 0.97


def revenue(rng, sign=1):
    size = rng.normal(size=N)
    return pd.DataFrame(
        {
            "staff": np.ceil(np.exp(4 + 1.5 * size)),
            "revenue": (sign * np.exp(9 + 2.5 * size + rng.normal(0, 0.15, N))).round(2),
        }
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_amount_is_right_at_its_own_scale(rng, sign):
    found = at_gaps(revenue(rng, sign), "revenue", columns="revenue")
    off = ~(found["values"] / found["truth"]).between(0.5, 2)
    assert off.mean() < 0.02
    assert (found["tolerance"] <= 0.25 * found["values"].abs() + 1e-9).all()
    assert found["confidence"].mean() == pytest.approx(found["right"].mean(), abs=0.04)


@pytest.mark.parametrize("by", ["metric", "kind"])
def test_each_measure_of_a_long_table_has_its_own_scale(rng, by):
    measure, shift = rng.integers(4, size=N), rng.normal(size=N)
    means, deviations = np.array([0.004, 7, -20, 900_000]), np.array([0.001, 0.2, 5, 100_000])
    amount = means[measure] + deviations[measure] * (0.8 * shift + 0.6 * rng.normal(size=N))
    found = at_gaps(pd.DataFrame({by: [f"m{m}" for m in measure], "shift": shift, "amount": amount}), "amount")
    for i, (_, rows) in enumerate(found.groupby(by)):
        assert (rows["values"] - rows["truth"]).std() < 0.7 * deviations[i]
        assert rows["tolerance"].to_numpy() == pytest.approx(0.3 * deviations[i], rel=0.15)
        assert rows["confidence"].mean() == pytest.approx(rows["right"].mean(), abs=0.1)


def test_a_row_of_an_unknown_measure_gets_no_confident_value(rng):
    measure = rng.choice(["ph", "flow"], N)
    frame = pd.DataFrame({"measure": measure, "value": np.where(measure == "ph", 7, 5e4) * rng.normal(1, 0.05, N)})
    result = AimNetImputer().fit(frame).impute(pd.DataFrame({"measure": ["ph", "lead"], "value": np.nan}))
    assert 6.5 < result.values["value"][0] < 7.5
    assert result.status["value"][1] == "low_confidence"


def test_a_counter_is_not_called_certain_to_within_many_steps(rng):
    reading = (rng.uniform(0, 9e4, (20, 1)) + rng.uniform(2, 20, (20, 150)).cumsum(1)).round(1)
    truth = pd.DataFrame(
        {
            "car": np.repeat([f"c{i}" for i in range(20)], 150),
            "day": np.tile(pd.date_range("2025", periods=150), 20),
            "km": reading.ravel(),
        }
    )
    found = at_gaps(truth, "km", columns="km")
    assert found["tolerance"].max() < 6
    assert found["confidence"].mean() == pytest.approx(found["right"].mean(), abs=0.08)


@pytest.mark.parametrize(("given", "share"), [("10%", 0.1), (" 2.5 % ", 0.025), (40, None), ("40", None)])
def test_a_tolerance_is_a_distance_or_a_share(rng, given, share):
    found = at_gaps(revenue(rng), "revenue", columns="revenue", tolerance={"revenue": given})
    np.testing.assert_allclose(found["tolerance"], share * found["values"] if share else 40)
    assert found["confidence"].mean() == pytest.approx(found["right"].mean(), abs=0.05)


@pytest.mark.parametrize("given", ["ten", -1, "0%", "10%%", True, float("nan")])
def test_any_other_tolerance_is_refused(given):
    with pytest.raises(SettingsError, match='`tolerance` "x": give a number'):
        Options.parse({"tolerance": {"x": given}})


@pytest.mark.parametrize(
    ("usual", "odd", "markers"),
    [
        (np.arange(-10, 35, 0.5), [-999], [-999]),
        (np.arange(-10, 35, 0.5), [-99, 9999], [-99, 9999]),
        (np.arange(18, 90), [-1], [-1]),
        (np.arange(18, 90), [998, 999], [998, 999]),
        (np.arange(1, 6), [99], [99]),
        (np.arange(200, 300), [0], []),
        (np.arange(18, 90), [99], []),
        (np.arange(-5, 60), [-1], []),
        (np.array([5, 10, 20, 50]), [500], []),
        (np.geomspace(1, 3_000, 80).round(), [12_000], []),
    ],
)
def test_a_far_repeated_value_is_a_marker(rng, usual, odd, markers):
    frame = pd.DataFrame(
        {"x": np.where(rng.random(N) < 0.05, rng.choice(odd, N), rng.choice(usual, N)), "y": rng.random(N)}
    )
    assert assign_roles(frame, Options())["x"].markers == markers


def test_the_price_of_one_dear_product_is_no_marker(rng):
    product = rng.integers(30, size=N)
    frame = pd.DataFrame({"product": [f"p{p}" for p in product], "price": np.where(product == 0, 999, 5 + product)})
    assert assign_roles(frame, Options())["price"].markers == []


@pytest.mark.parametrize("estimate", ["likely", "draw"])
def test_a_marker_is_neither_learnt_nor_context_and_stays_in_place(rng, estimate):
    air = rng.normal(12, 7, N).round(1)
    frame = pd.DataFrame({"air": np.where(rng.random(N) < 0.2, -999, air), "soil": (air + rng.normal(size=N)).round(1)})
    imputer = AimNetImputer(columns=list(frame), estimate=estimate).fit(gappy := hide(frame, list(frame)))
    values = imputer.transform(gappy)
    assert (values["air"] == -999).equals(gappy["air"] == -999)
    assert values["air"][gappy["air"].isna()].between(-20, 45).all()
    marked, unknown = (imputer.impute(pd.DataFrame({"air": [x], "soil": np.nan})) for x in (-999, np.nan))
    assert (marked.low["soil"][0] < 3 and marked.high["soil"][0] > 21) and unknown.status["soil"][0] == "imputed"


@pytest.fixture(scope="module")
def loans():
    rng, n = np.random.default_rng(0), 20_000
    purpose, shared = rng.choice(30, n, p=np.arange(30, 0, -1) ** 6 / (np.arange(1, 31) ** 6).sum()), rng.normal(size=n)
    truth = pd.DataFrame(
        {"purpose": [f"p{p}" for p in purpose], "term": rng.choice(["short", "long"], n, p=[0.7, 0.3])}
    )
    truth = truth.assign(
        a=shared + rng.normal(0, 0.5, n),
        b=shared + rng.normal(0, 0.5, n) + purpose / 10,
        income=rng.lognormal(10, 0.6, n),
    )
    gappy = hide(truth, list(truth), 0.3)
    return truth, gappy, AimNetImputer(estimate="draw").fit(gappy)


def test_draws_keep_shares_deviations_and_correlations(loans):
    truth, gappy, imputer = loans
    values = imputer.transform(gappy)
    assert values.notna().all(axis=None)
    for name in ("purpose", "term"):
        assert (values[name].value_counts(normalize=True) - truth[name].value_counts(normalize=True)).abs().max() < 0.01
    np.testing.assert_allclose(values[["a", "b", "income"]].std(), truth[["a", "b", "income"]].std(), rtol=0.05)
    both = values[gappy[["a", "b"]].isna().all(axis=1)]
    assert both["a"].corr(both["b"]) == pytest.approx(truth["a"].corr(truth["b"]), abs=0.06)


def test_samples_differ_from_each_other_and_not_from_call_to_call_or_batch_to_batch(loans):
    _, gappy, imputer = loans
    rows = gappy.dropna(subset="income")[:300]
    first, second = imputer.sample(rows, 2)
    assert (first["a"] != second["a"])[rows["a"].isna()].all()
    pd.testing.assert_frame_equal(first.mask(rows.isna()), rows)
    pd.testing.assert_frame_equal(imputer.sample(rows[::-3], 2)[1], second[::-3])
    with pytest.raises(SettingsError, match="`n`"):
        imputer.sample(rows, 0)


def test_identical_rows_get_different_draws(loans):
    imputer, rows = loans[2], pd.DataFrame(np.nan, range(2_000), loans[0].columns)
    assert (imputer.transform(rows)["term"] == "short").mean() == pytest.approx(0.7, abs=0.04)


def test_a_guess_is_judged_by_its_cell(rng):
    carrier = rng.integers(10, size=N)
    plane = np.where(carrier == 0, 0, rng.integers(40, size=N))
    truth = pd.DataFrame(
        {"carrier": [f"c{c}" for c in carrier], "plane": [f"n{c}x{p}" for c, p in zip(carrier, plane, strict=True)]}
    )
    gappy = hide(truth, ["plane"])
    status = AimNetImputer().fit(gappy).impute(gappy).status["plane"].dropna()
    assert (status == "imputed").equals(truth["carrier"][status.index] == "c0")
    assert AimNetImputer(columns="plane").fit_transform(gappy)["plane"].notna().all()
