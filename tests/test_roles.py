"""Which columns are filled by default, and which groups of rows are left alone."""

import numpy as np
import pandas as pd
import pytest
from aimnet_airflow.model.applicability import blocked, find_gates

from aimnet_airflow.model.features.roles import assign_roles
from aimnet_airflow.model.options import Options

RNG, N = np.random.default_rng(0), 2000


def pick(values):
    return RNG.choice(values, N)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("customerId", pick(range(50)), "context"),
        ("customer_key", range(N), "skipped"),
        ("paid", pick([True, False]), "categorical"),
        ("email", [f"user{i}@example.com" for i in range(N)], "skipped"),
        ("token", pick([f"{i:08x}-0000-4000-8000-000000000000" for i in range(20)]), "context"),
        ("review", [f"it came after {i} days" if i % 3 == 0 else "fine" for i in range(N)], "skipped"),
        ("extra", pick(['{"a": 1}', "{}", "[1, 2]"]), "skipped"),
        ("shipped", pick(["2026-01-02", "2026-01-03T10:00:00Z"]), "context"),
        ("due", pick(["02/01/2026", "13-Jan-26"]), "context"),
        ("deleted_at", pick(range(1_700_000_000, 1_700_000_300)), "context"),
        ("start_date", pick([20260101, 20260102, 20260103]), "context"),
        ("closed_on", pick([20260101, 20260215, 20260301]), "context"),
        ("closed", pick([20260101, 20260215, 20260301]), "context"),
        ("based_on", pick(["survey", "visit", "call"]), "categorical"),
        ("customerid", pick(range(1000, 1100)), "context"),
        ("approved_by", pick(["ana", "bo", "cy"]), "context"),
        ("id_manager", pick(range(40)), "context"),
        ("amountpaid", RNG.random(N), "numeric"),
        ("humid", RNG.random(N), "numeric"),
        ("line", RNG.permutation(N), "context"),
        ("contact", RNG.integers(2 * 10**9, 9 * 10**9, N), "context"),
        ("ship_zip", pick(range(10_000, 10_400)), "categorical"),
        ("store_no", pick(range(1, 200)), "categorical"),
        ("http", pick([200, 301, 404, 500]), "categorical"),
        ("x", pick(RNG.integers(10_000, 99_999, 40)), "categorical"),
        ("num_items", pick(range(1, 6)), "numeric"),
        ("revenue_cents", RNG.integers(10**6, 10**7, N), "numeric"),
        ("x", pick(range(18, 90)), "numeric"),
        ("version", pick(["1.2.10", "1.3.11", "2.0.12"]), "categorical"),
        ("ratio", RNG.random(N), "numeric"),
    ],
)
def test_a_columns_role(name, values, expected):
    frame = pd.DataFrame({name: values, "other": RNG.random(N)}).mask(np.arange(2 * N).reshape(N, 2) % 18 == 0)
    assert assign_roles(frame, Options())[name].name == expected


def gated_rows(frame):
    return blocked(find_gates(frame, assign_roles(frame, Options()), ["value"]).get("value", []), frame)


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.7])
@pytest.mark.parametrize("seed", range(5))
def test_gaps_at_random_close_no_group(rate, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"g{size}": rng.zipf(1.3, N) % size for size in (3, 30, 300, 1500)}).astype(str)
    frame["value"] = pd.Series(rng.random(N)).mask(rng.random(N) < rate)
    assert not gated_rows(frame).any()


def test_many_small_groups_that_never_have_a_value_are_found_together():
    product = np.arange(N) // 5
    frame = pd.DataFrame({"product": [f"p{p}" for p in product], "value": RNG.random(N)})
    frame["value"] = frame["value"].mask((product % 2 == 0) | (np.arange(N) % 17 == 0))
    assert (gated_rows(frame) == (product % 2 == 0)).all()


def test_a_count_of_zero_closes_a_group():
    frame = pd.DataFrame({"num_children": pick(range(4)), "value": RNG.random(N)})
    frame["value"] = frame["value"].mask(frame["num_children"] == 0)
    assert (gated_rows(frame) == (frame["num_children"] == 0)).all()


def test_a_stray_value_does_not_open_a_group():
    frame = pd.DataFrame({"stage": pick(["sent", "back"]), "value": RNG.random(N)})
    frame["value"] = frame["value"].where(
        (frame["stage"] == "back") | (np.arange(N) == (frame["stage"] == "sent").argmax())
    )
    assert (gated_rows(frame) == (frame["stage"] == "sent")).all()


@pytest.mark.parametrize(("share", "closed"), [(0.7, True), (0.2, False)])
def test_columns_that_most_rows_lack_together_are_optional(share, closed):
    lacking = RNG.random(N) < share
    frame = pd.DataFrame({"coupon": pick(["a", "b"]), "value": RNG.random(N)}).mask(np.c_[lacking, lacking])
    assert (gated_rows(frame) == (lacking & closed)).all()
