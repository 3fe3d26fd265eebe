"""What the imputer can learn, on tables whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from aimnet_airflow import AimNetImputer


def hide(frame, columns, rows):
    return frame.assign(**{name: frame[name].mask(rows) for name in columns})


def every_fifth(frame):
    return np.arange(len(frame)) % 5 == 0


def invoices(n=1_000):
    rng = np.random.default_rng(0)
    parts = {
        "net": rng.lognormal(4, 0.6, n).round(2),
        "tax": rng.uniform(0, 20, n).round(2),
        "shipping": rng.choice([0, 5, 10, 25], n),
    }
    return pd.DataFrame(parts).assign(total=lambda frame: frame.sum(axis=1).round(2))


@pytest.mark.parametrize("where", ["at random", "above all that was seen"])
def test_a_total_is_the_sum_of_its_parts(where):
    truth = invoices()
    rows = every_fifth(truth) if where == "at random" else truth["net"] > truth["net"].quantile(0.8)
    result = AimNetImputer(nulls={"total": "gap"}).fit(gappy := hide(truth, ["total"], rows)).impute(gappy)
    assert (result.values["total"] - truth["total"]).abs().max(skipna=False) < 0.005
    assert result.confidence["total"].min() > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_rounded_rate_holds_far_beyond_the_observed_range(seed):
    net = np.random.default_rng(seed).uniform(5, 500, 1_000).round(2)
    net[:3] = 900, 2_500, 40_000
    truth = pd.DataFrame({"net": net, "tax": (0.19 * net).round(2)})
    filled = AimNetImputer(seed=seed).fit_transform(hide(truth, ["tax"], truth.index < 3))
    assert filled["tax"][:3].to_numpy() == pytest.approx(truth["tax"][:3].to_numpy(), rel=1e-3)


def test_a_few_mistyped_totals_do_not_bend_the_sum():
    truth = invoices()
    gappy = hide(truth, ["total"], every_fifth(truth))
    gappy.loc[1::50, "total"] *= 10
    errors = (AimNetImputer().fit_transform(gappy) - truth)["total"][every_fifth(truth)]
    assert errors.abs().max(skipna=False) < 0.05


def test_confidence_allows_for_columns_that_go_missing_together():
    truth = invoices(4_000)
    rows = every_fifth(truth)
    imputer = AimNetImputer(columns=["net", "total"]).fit(gappy := hide(truth, ["net", "total"], rows))
    result = imputer.impute(gappy)
    right = (result.values["total"] - truth["total"]).abs()[rows] <= imputer.tolerance_["total"]
    assert result.confidence["total"].mean() == pytest.approx(right.mean(), abs=0.05)
    assert 0.87 <= truth["total"].between(result.low["total"], result.high["total"])[rows].mean() <= 0.95


def test_confidence_and_intervals_follow_each_rows_own_noise():
    rng = np.random.default_rng(0)
    x, noisy = rng.normal(size=8_000), rng.random(8_000) < 0.5
    y = x + rng.normal(size=8_000) * np.where(noisy, 1, 0.1)
    truth = pd.DataFrame({"x": x, "noisy": noisy, "y": y, "sign": np.where(y > 0, "up", "down")})
    rows = rng.random(8_000) < 0.4
    imputer = AimNetImputer(columns=["y", "sign"]).fit(gappy := hide(truth, ["y", "sign"], rows))
    result = imputer.impute(gappy)
    near = (result.values["y"] - y).abs() <= imputer.tolerance_["y"]
    for group in (rows & noisy, rows & ~noisy):
        assert result.confidence["y"][group].mean() == pytest.approx(near[group].mean(), abs=0.05)
        assert 0.86 <= truth["y"].between(result.low["y"], result.high["y"])[group].mean() <= 0.95
        right = (result.values["sign"] == truth["sign"])[group]
        assert result.confidence["sign"][group].mean() == pytest.approx(right.mean(), abs=0.04)


def test_confidence_holds_for_rows_with_more_gaps_than_training_had():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(rng.normal(size=(4_000, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.1, (4_000, 6)))
    imputer, new = AimNetImputer().fit(truth[:3_000]), truth[3_000:]
    gaps = rng.random(new.shape) < 0.5
    result = imputer.impute(new.mask(gaps))
    near = ((result.values - new).abs() <= pd.Series(imputer.tolerance_)).to_numpy()[gaps]
    assert result.confidence.to_numpy()[gaps].mean() == pytest.approx(near.mean(), abs=0.03)
    assert 0.87 <= ((result.low <= new) & (new <= result.high)).to_numpy()[gaps].mean() <= 0.95


def test_confidence_falls_where_the_column_was_never_observed():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 4_000)
    truth = pd.DataFrame({"x": x, "other": rng.normal(size=4_000), "y": np.sin(2 * x) + rng.normal(0, 0.05, 4_000)})
    truth["side"] = np.where(np.sin(2 * x) > 0, "up", "down")
    imputer = AimNetImputer(nulls={"*": "gap"}).fit(hide(truth, ["y", "side"], (x > 7) | every_fifth(truth)))
    result = imputer.impute(hide(truth, ["y", "side"], np.ones(4_000, bool)))
    assert (result.confidence[["y", "side"]][x < 7].mean() > 0.9).all()
    assert result.confidence["y"][x > 8].mean() < 0.4
    assert result.confidence["side"][x > 8].mean() < 0.7
    assert truth["y"].between(result.low["y"], result.high["y"])[x > 8].mean() > 0.7


def test_confidence_falls_in_a_hole_that_is_narrow_beside_the_tables_sparse_parts():
    rng = np.random.default_rng(0)
    town, country = rng.uniform(0, 1, (4_000, 2)), rng.uniform(-3, 4, (1_000, 2))
    truth = pd.DataFrame(np.vstack([town, country]), columns=["x", "y"])
    distances = np.square(truth.to_numpy()[:, None] - rng.uniform(0, 1, (60, 2))).sum(2)
    truth["district"] = [f"d{i}" for i in distances.argmin(1)]
    hole = truth["x"].between(0.3, 0.6)
    gappy = hide(truth, ["district"], hole)
    result = AimNetImputer(columns="district").fit(gappy).impute(gappy)
    right = (result.values["district"] == truth["district"])[hole]
    assert result.confidence["district"][hole].mean() == pytest.approx(right.mean(), abs=0.1)


@pytest.mark.parametrize("n", [600, 5_000])
def test_a_code_that_nothing_predicts_is_withheld_unless_named(n):
    truth = invoices(n).assign(bay=np.random.default_rng(1).choice([10, 20, 70], n))
    rows = every_fifth(truth)
    gappy = hide(truth, ["bay"], rows)
    imputer = AimNetImputer().fit(gappy)
    assert set(imputer.impute(gappy).status["bay"][rows]) == {"low_confidence"}
    assert not imputer.scores_.loc["bay", "informative"]
    named = AimNetImputer(columns=["bay"]).fit(gappy).impute(gappy)
    assert set(named.values["bay"]) == {10, 20, 70}
    assert named.confidence["bay"][rows].between(0.2, 0.4).all()


def test_a_number_that_nothing_predicts_falls_back_to_its_mean():
    truth = invoices(5_000).assign(noise=np.random.default_rng(1).normal(50, 10, 5_000))
    rows = every_fifth(truth)
    result = AimNetImputer(columns=["noise"]).fit(gappy := hide(truth, ["noise"], rows)).impute(gappy)
    assert result.values["noise"][rows].to_numpy() == pytest.approx(gappy["noise"].mean())
    assert result.confidence["noise"].mean() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("wild", [1_048, 1e12])
@pytest.mark.parametrize("column", ["wind", "gust"])
def test_one_wild_value_spoils_nothing(column, wild):
    rng = np.random.default_rng(0)
    wind = rng.gamma(4, 3, 1_000)
    truth = pd.DataFrame({"wind": wind, "gust": 1.4 * wind + rng.normal(size=1_000), "heat": rng.normal(size=1_000)})
    rows = every_fifth(truth)
    gappy = hide(truth, ["wind"], rows)
    gappy.loc[1, column] = wild
    imputer = AimNetImputer().fit(gappy)
    errors = (imputer.transform(gappy) - truth)["wind"][rows]
    assert np.sqrt(np.square(errors.to_numpy()).mean()) < 0.8  # The noise alone gives 0.71.
    assert imputer.tolerance_["wind"] == pytest.approx(wind.std() / 4, rel=0.1)


def test_a_wild_cell_is_no_guide_to_its_own_row():
    rng = np.random.default_rng(0)
    wind = rng.gamma(4, 3, 1_000)
    frame = pd.DataFrame({"wind": wind, "gust": 1.4 * wind + rng.normal(size=1_000), "heat": rng.normal(size=1_000)})
    result = (
        AimNetImputer(columns="wind")
        .fit(frame)
        .impute(pd.DataFrame({"wind": np.nan, "gust": [1_048, 1e12, 1e300], "heat": 0}))
    )
    assert result.values["wind"].between(8, 16).all()
    assert (result.confidence["wind"] < 0.4).all()


def test_a_zip_code_seen_once_before_gives_its_city():
    rng = np.random.default_rng(0)
    city = rng.permutation(np.arange(3_000) // 2)
    truth = pd.DataFrame({"zip": city + 10_000, "city": [f"c{i}" for i in city], "amount": rng.normal(size=3_000)})
    rows = every_fifth(truth)
    result = AimNetImputer(columns=["city"]).fit(gappy := hide(truth, ["city"], rows)).impute(gappy)
    answerable = truth["city"].isin(gappy["city"])
    assert (result.values["city"] == truth["city"])[rows & answerable].mean() > 0.99
    assert result.confidence["city"][rows & answerable].mean() > 0.9
    assert result.confidence["city"][rows & ~answerable].mean() < 0.1


def test_an_exact_price_gives_its_product():
    rng = np.random.default_rng(0)
    product = rng.integers(300, size=2_000)
    truth = pd.DataFrame({"price": rng.uniform(1, 99, 300).round(4)[product], "weight": rng.normal(size=2_000)})
    truth["shelf"] = rng.choice(list("abcd"), 300)[product]
    filled = AimNetImputer().fit_transform(hide(truth, ["shelf"], every_fifth(truth)))
    assert (filled["shelf"] == truth["shelf"])[every_fifth(truth)].mean() > 0.97


def test_near_rows_find_detail_that_the_network_misses():
    rng = np.random.default_rng(0)
    x, y, noise = rng.uniform(0, 1, (3, 4_000))
    plot = np.abs((x + 1j * y)[:, None] - rng.random((150, 2)) @ [1, 1j]).argmin(1)
    truth = pd.DataFrame({"x": x, "y": y, "noise": noise, "height": rng.normal(size=150)[plot]})
    gappy = hide(truth, ["height"], every_fifth(truth))

    def error(**config):
        return (AimNetImputer(columns=["height"], config=config).fit_transform(gappy) - truth)["height"].abs().mean()

    assert error() < 0.6 * error(near_rows=0)


def test_the_paper_preset_learns_a_dependency_and_attends_to_it():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(rng.choice(list("abcdef"), (600, 3)), columns=["town", "colour", "size"])
    truth["county"] = truth["town"].map(dict(zip("abcdef", "xxyyzz", strict=True)))
    imputer = AimNetImputer.paper().fit(gappy := hide(truth, ["county"], every_fifth(truth)))
    pd.testing.assert_frame_equal(imputer.transform(gappy), truth)
    assert imputer.attention_.loc["county"].idxmax() == "town"
    assert imputer.scores_.loc["county", "model"] == 1
    assert imputer.scores_.loc["county", "baseline"] < 0.5
