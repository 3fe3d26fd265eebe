"""Confidence where gaps take a whole entity, every copy of a row, or a stretch of time."""

import numpy as np
import pandas as pd
import pytest

from aimnet_airflow import AimNetImputer


def customers(rng):
    """Each has a level of its own, which its other rows would give away."""
    customer = rng.integers(3_000, size=12_000)
    hint, own = rng.normal(size=(2, 3_000))
    level = (hint + own)[customer]
    frame = pd.DataFrame({"customer_id": customer, "hint": hint[customer].round(3), "y": rng.normal(level, 0.1)})
    return frame.assign(band=np.where(level > 0, "high", "low")), customer


def copies(rng):
    """No one column names the original, and the copies differ in their batch."""
    original = rng.permutation(np.arange(6_000) // 3)
    hint, other, own = rng.normal(size=(3, 2_000))[:, original]
    frame = pd.DataFrame({"id": range(6_000), "hint": hint, "other": other, "y": hint + own})
    frame = frame.assign(hint=hint.round(1), other=other.round(1), third=rng.integers(50, size=2_000)[original])
    frame["batch"] = frame.groupby(original).cumcount()
    return frame.assign(band=np.where(hint + own > 0, "high", "low")), original


def stretches(rng):
    """The rows are in no order."""
    hint, own = (np.convolve(rng.normal(size=12_029), np.ones(30) / 30**0.5, "valid") for _ in range(2))
    frame = pd.DataFrame(
        {"site": np.repeat(list("abcdef"), 2_000), "at": np.tile(pd.date_range("2020", periods=2_000), 6)}
    )
    frame = frame.assign(hint=hint, y=hint + own, band=np.where(hint + own > 0, "high", "low")).sample(
        frac=1, random_state=0
    )
    return frame.reset_index(drop=True), frame.index.to_numpy() // 25


@pytest.mark.parametrize("make", [customers, copies, stretches])
def test_confidence_intervals_and_scores_hold_for_gaps_in_blocks(make):
    rng = np.random.default_rng(0)
    truth, blocks = make(rng)
    rows = (rng.random(blocks.max() + 1) < 0.25)[blocks]
    gappy = truth.assign(y=truth["y"].mask(rows), band=truth["band"].mask(rows))
    imputer = AimNetImputer(columns=["y", "band"], nulls={"*": "gap"}).fit(gappy)
    result = AimNetImputer.from_bytes(imputer.to_bytes()).impute(gappy)
    right = {
        "y": (result.values["y"] - truth["y"]).abs() <= result.tolerance["y"],
        "band": result.values["band"] == truth["band"],
    }
    for name, found in right.items():
        assert result.confidence[name].mean() == pytest.approx(found[rows].mean(), abs=0.06)
        assert imputer.scores_.loc[name, "right"] == pytest.approx(found[rows].mean(), abs=0.06)
    assert truth["y"].between(result.low["y"], result.high["y"])[rows].mean() >= 0.85


def test_a_scattered_gap_beside_whole_missing_entities_keeps_its_confidence():
    rng = np.random.default_rng(0)
    truth, customer = customers(rng)
    whole, scattered = customer % 6 == 0, (customer % 6 > 0) & (rng.random(len(truth)) < 0.1)
    gappy = truth.drop(columns="band").assign(y=truth["y"].mask(whole | scattered))
    confidence = AimNetImputer(columns="y", nulls={"y": "gap"}).fit(gappy).impute(gappy).confidence["y"]
    assert confidence[whole].mean() < 0.4 < 0.8 < confidence[scattered].mean()


def test_a_column_that_is_left_alone_is_not_scored_on_its_twins():
    truth, customer = customers(np.random.default_rng(0))
    imputer = AimNetImputer().fit(truth.drop(columns="y").assign(band=truth["band"].mask(customer % 6 == 0)))
    assert imputer.scores_.loc["band", "model"] < 0.8
