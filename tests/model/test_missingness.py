"""Which NULLs are gaps, which are facts, and which are doubtful."""

import numpy as np
import pandas as pd
import pytest

from aimnet_airflow import AimNetImputer
from aimnet_airflow.errors import SettingsError
from aimnet_airflow.model.features.roles import assign_roles
from aimnet_airflow.model.missingness.discovery import find_null_rules
from aimnet_airflow.model.missingness.verdicts import verdicts
from aimnet_airflow.model.options import Options

N = 2_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def judged(frame, name="value", **settings):
    """Each NULL's verdict, and "" for a value."""
    options = Options.parse(settings).for_columns(frame.columns)
    facts, doubtful = verdicts(find_null_rules(frame, assign_roles(frame, options)), name, options, frame)
    return np.where(frame[name].isna(), np.select([facts, doubtful], ["fact", "doubtful"], "gap"), "")


def table(rng, nulls, **columns):
    return pd.DataFrame(
        {"value": np.where(nulls, np.nan, rng.random(len(nulls))), "other": rng.random(len(nulls)), **columns}
    )


def assert_verdict(found, rows, verdict):
    """These rows have it, and every other NULL is a gap."""
    assert set(found[rows]) == {verdict}
    assert set(found[~rows]) <= {"", "gap"}


@pytest.mark.parametrize("n", [150, 3_000])
@pytest.mark.parametrize("rate", [0.02, 0.2, 0.38])
@pytest.mark.parametrize("seed", range(5))
def test_cells_hidden_at_random_are_gaps(n, rate, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"g{size}": rng.zipf(1.3, n) % size for size in (2, 30, 300, 1500)}).astype(str)
    frame = frame.assign(x=rng.normal(size=n), n_items=rng.poisson(2, n), paid=rng.exponential(size=n).round())
    frame = frame.mask(rng.random(frame.shape) < rate).assign(day=pd.date_range("2020", periods=n))
    assert find_null_rules(frame, assign_roles(frame, Options())) == {}


def test_many_small_groups_that_never_have_a_value_are_found_together(rng):
    product = np.arange(N) // 5
    frame = table(rng, (product % 2 == 0) | (np.arange(N) % 17 == 0), product=[f"p{p}" for p in product])
    assert_verdict(judged(frame), product % 2 == 0, "fact")


def test_a_stray_value_does_not_open_a_group(rng):
    sent = rng.random(N) < 0.5
    nulls = sent & (np.arange(N) != sent.argmax())
    assert_verdict(judged(table(rng, nulls, stage=np.where(sent, "sent", "back"))), nulls, "fact")


@pytest.mark.parametrize(
    "cause", ["count of zero", "amount of zero", "no change", "under age", "above a limit", "weekend"]
)
def test_an_exact_structure_is_a_fact_and_scattered_nulls_beside_it_are_gaps(rng, cause):
    numbers, days = rng.uniform(0, 90, N).round(1), pd.date_range("2020", periods=N)
    column, rows = {
        "count of zero": (numbers // 25, numbers < 25),
        "amount of zero": (numbers * (numbers > 30), numbers <= 30),
        "no change": ((numbers - 60) * (numbers > 30), (numbers <= 30) | (numbers == 60)),
        "under age": (numbers, numbers < 18),
        "above a limit": (numbers, numbers > 80),
        "weekend": (days, days.day_of_week >= 5),
    }[cause]
    found = judged(table(rng, rows | (rng.random(N) < 0.05), cause=column))
    assert set(found[rows]) == {"fact"}
    assert (found[~rows] == "fact").sum() <= 2  # A gap just beside a threshold cannot be told from those beyond it.
    assert "doubtful" not in found


def test_columns_of_which_a_row_has_just_one_are_facts(rng):
    chosen = rng.integers(3, size=N)
    frame = pd.DataFrame(
        {name: np.where(chosen == i, rng.random(N), np.nan) for i, name in enumerate(["cash", "card", "value"])}
    )
    assert_verdict(judged(frame), chosen != 2, "fact")


def test_a_row_that_lacks_both_partners_gets_neither(rng):
    is_debit, amount = rng.random(N) < 0.5, np.where(lost := rng.random(N) < 0.05, np.nan, rng.random(N))
    frame = pd.DataFrame({"value": np.where(is_debit, amount, np.nan), "credit": np.where(is_debit, np.nan, amount)})
    assert set(judged(frame)[lost]) == set(judged(frame, "credit")[lost]) == {"doubtful"}
    assert set(judged(frame.assign(side=is_debit))[lost & is_debit]) == {"gap"}


def test_the_rows_of_a_rollup_are_facts_even_if_no_size_gives_them_away(rng):
    detail = pd.DataFrame({"day": np.arange(600) // 3, "value": list("abc") * 200})
    detail["revenue"] = (rng.lognormal(0, 2, 200)[detail["day"]] * rng.random(600)).round(2)
    frame = pd.concat([detail, detail.groupby("day", as_index=False)["revenue"].sum()], ignore_index=True)
    assert_verdict(judged(frame), frame.index >= 600, "fact")


@pytest.mark.parametrize(("share", "verdict"), [(0.7, "fact"), (0.2, "doubtful"), (0.02, "doubtful")])
def test_two_columns_that_are_absent_together_are_no_gaps(rng, share, verdict):
    rows = rng.random(N) < share
    frame = table(rng, rows, coupon=pd.Series(rng.choice(["a", "b"], N)).mask(rows))
    assert_verdict(judged(frame), rows, verdict)


@pytest.mark.parametrize("scattered", [0, 0.03, 0.1, 0.15])
def test_a_block_is_doubtful_and_scattered_nulls_in_its_columns_are_gaps(rng, scattered):
    cancelled = rng.random(4 * N) < 0.05
    frame = pd.DataFrame(rng.random((4 * N, 4)), columns=["value", "wait", "length", "planned"])
    frame[["value", "wait", "length"]] = frame.iloc[:, :3].mask(
        cancelled[:, None] | (rng.random((4 * N, 3)) < scattered)
    )
    for found in (judged(frame, name) for name in ("value", "wait", "length")):
        assert set(found[cancelled]) == {"doubtful"}
        assert (found == "gap").sum() >= 0.9 * ((found != "") & ~cancelled).sum()


def test_each_step_of_a_funnel_is_left_alone(rng):
    reached = rng.integers(5, size=N)
    frame = pd.DataFrame({f"step_{i}": np.where(reached >= i, rng.random(N), np.nan) for i in range(5)})
    assert not any("gap" in judged(frame, name) for name in frame)


def test_questions_that_are_often_skipped_together_are_gaps(rng):
    hurried = rng.random(N) < 0.15
    frame = pd.DataFrame(rng.random((N, 4)), columns=["value", "b", "c", "d"])
    assert set(judged(frame.mask(rng.random((N, 4)) < np.where(hurried, 0.6, 0.02)[:, None]))) == {"", "gap"}


def test_a_number_and_its_logarithm_are_one_gap(rng):
    frame = table(rng, rng.random(N) < 0.1)
    assert set(judged(frame.assign(log_value=np.log(frame["value"])))) == {"", "gap"}


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(0.05, 0.35, "gap"), (0, 0.9, "doubtful"), (0, 0.8, "doubtful"), (0.6, 0.6, "doubtful")],
)
def test_nulls_that_the_row_foretells_or_that_are_the_rule_are_doubtful(rng, low, high, verdict):
    dryness = rng.random(N)
    assert set(judged(table(rng, rng.random(N) < low + (high - low) * dryness**2, dryness=dryness))) == {"", verdict}


def test_nulls_that_two_conditions_decide_together_are_doubtful(rng):
    plan, age = rng.choice(["free", "paid", "trial"], N), rng.uniform(18, 80, N)
    rows = (plan == "paid") & (age > 50)
    assert set(judged(table(rng, rows, plan=plan, age=age))[rows]) == {"doubtful"}


def test_nulls_in_half_of_one_group_are_gaps_unless_the_group_is_a_count_of_zero(rng):
    visits = rng.integers(3, size=N)
    nulls = (visits == 0) & (rng.random(N) < 0.45)
    assert set(judged(table(rng, nulls, system=[f"s{v}" for v in visits]))) == {"", "gap"}
    assert set(judged(table(rng, nulls, n_visits=visits))) == {"", "doubtful"}


def test_a_total_whose_parts_are_there_is_a_gap_whatever_foretells_it(rng):
    frame = pd.DataFrame(rng.uniform(0, 99, (N, 2)).round(2), columns=["net", "tax"])
    frame["till"], frame["shift"] = rng.choice(["a", "b", "c"], (2, N))
    frame["value"] = (frame["net"] + frame["tax"]).mask((frame["till"] == "a") & (frame["shift"] == "b"))
    assert set(judged(frame)) == {"", "gap"}


def sensors(rng):
    times = pd.date_range("2024", periods=700, freq="h")
    frame = pd.DataFrame({"site": np.repeat(["a", "b", "c"], 700), "at": np.tile(times, 3)})
    return frame.assign(**{name: rng.normal(size=2_100).cumsum() for name in ("value", "wind", "damp")})


@pytest.mark.parametrize("everywhere", [False, True])
def test_an_outage_of_all_sensors_is_a_gap_in_any_order_of_rows(rng, everywhere):
    frame, hour = sensors(rng), np.arange(2_100) % (700 if everywhere else 2_100)
    frame.loc[(hour // 40) % 9 == 4, ["value", "wind", "damp"]] = np.nan
    assert set(judged(frame.sample(frac=1, random_state=0))) == {"", "gap"}


def test_a_daily_service_that_is_sometimes_cancelled_is_no_sensor(rng):
    frame, cancelled = sensors(rng), rng.random(2_100) < 0.05
    frame[["value", "wind", "damp"]] = np.where(cancelled[:, None], np.nan, rng.random((2_100, 3)))
    assert_verdict(judged(frame), cancelled, "doubtful")


def test_the_previous_value_of_each_entitys_first_row_is_no_gap(rng):
    start = rng.integers(100, size=200)
    frame = pd.DataFrame(
        {"account": np.repeat([f"a{i}" for i in range(200)], 10), "week": (start[:, None] + np.arange(10)).ravel()}
    )
    frame["balance"] = rng.random(N)
    frame["value"] = frame.groupby("account")["balance"].shift()
    assert set(judged(frame)) == {"", "doubtful"}


def test_nulls_before_a_date_are_doubtful(rng):
    year = rng.integers(1950, 2020, N)
    assert_verdict(judged(table(rng, year < 1968, release_year=year)), year < 1968, "doubtful")


@pytest.fixture
def mixed(rng):
    """`value` has facts in the first quarter of the rows, a block in the next tenth, and scattered gaps."""
    n = np.arange(N)
    block = (n >= 500) & (n < 700)
    frame = table(rng, (n < 500) | block | (n % 50 == 0), stage=np.where(n < 500, "new", "done"))
    return frame.assign(wait=frame["other"].add(rng.random(N)).mask(block), length=pd.Series(rng.random(N)).mask(block))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["fact", "doubtful", "gap"]),
        ({"columns": "value"}, ["fact", "gap", "gap"]),
        ({"extrapolate": True}, ["gap", "doubtful", "gap"]),
        ({"nulls": {"VALUE": "gap"}}, ["gap"] * 3),
        ({"nulls": {"*": "Gap"}}, ["gap"] * 3),
        ({"nulls": {"va*": "fact", "*": "gap"}}, ["fact"] * 3),
        ({"nulls": {"value": "gap", "valu?": "fact", "wk*": "fact"}}, ["gap"] * 3),
        ({"nulls": {"*": "fact"}, "columns": "value"}, ["fact", "gap", "gap"]),
    ],
)
def test_settings_settle_the_verdicts(mixed, settings, expected):
    assert list(judged(mixed, **settings)[[1, 601, 1_000]]) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nulls": {"valeu": "gap"}}, 'Did you mean "value"'),
        ({"nulls": {"value": "fill"}}, "'gap' or 'fact'"),
        ({"nulls": {"value": "fact"}, "columns": ["value"]}, "Remove it from one"),
    ],
)
def test_a_wrong_verdict_is_refused(mixed, settings, message):
    with pytest.raises(SettingsError, match=message):
        AimNetImputer(**settings).fit(mixed)


def test_verdicts_become_statuses_and_survive_a_file(mixed):
    imputer = AimNetImputer.from_bytes(AimNetImputer(config={"steps": 5}).fit(mixed).to_bytes())
    result = imputer.impute(mixed.iloc[[1, 601]])
    assert list(result.status["value"]) == ["not_applicable", "needs_review"]
    assert result.values["value"].isna().all() and result.confidence["value"].isna().all()


def test_a_nearly_empty_column_is_filled_if_its_nulls_are_said_to_be_gaps(rng):
    frame = pd.DataFrame({"x": rng.random(N).round(2)})
    frame["twice"] = (2 * frame["x"]).where(np.arange(N) % 40 == 0)
    assert AimNetImputer().fit_transform(frame)["twice"].count() == 50
    assert (AimNetImputer(nulls={"*": "gap"}).fit_transform(frame)["twice"] == 2 * frame["x"]).all()
