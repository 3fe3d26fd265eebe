"""What earlier releases stored must open whole. The files in stored/ are never written again."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import orders
from typer.testing import CliRunner

from aimnet_airflow import AimNetImputer
from aimnet_airflow.cli import app
from aimnet_airflow.model.format.container import FORMAT_VERSION
from aimnet_airflow.state.books import SCHEMA_VERSION

STORED = Path(__file__).parent / "stored"
SETTINGS = {"config": {"width": 8, "steps": 200}, "repair": "currency", "max_model_age_days": 100_000}


def source():
    frame = orders(300)
    return frame.assign(
        refund=frame["tax"].where(frame["country"] != "us"), city=frame["country"] + (frame.index % 4).astype(str)
    )


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_gives_the_answers_that_it_gave(version):
    expected = pd.read_csv(STORED / f"model_{version}.csv.gz")
    result = AimNetImputer.load(STORED / f"model_{version}.safetensors").impute(source())
    found = result.values.join(result.confidence.add_suffix("_confidence"))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=0.011)


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
def test_stored_bookkeeping_opens_and_its_model_alerts_and_shadow_carry_on(db, version, tmp_path):
    script = gzip.decompress(
        (STORED / f"{'postgres' if db.postgres else 'sqlite'}_{version}.sql.gz").read_bytes()
    ).decode()
    if db.postgres:
        db.sql(script)
    else:
        with closing(sqlite3.connect(db.url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    before = db.rows().drop(columns="_aimnet_run_id")
    guessed = before["net__confidence"] < 0.2  # The first release published these.
    before.loc[guessed, ["net", "net__status"]] = np.nan, "low_confidence"
    assert "% NULL, up from" in CliRunner().invoke(app, ["status", "--url", db.url]).stdout
    assert CliRunner().invoke(app, ["report", "--url", db.url, "--run", "1", "--output", str(tmp_path)]).exit_code == 0
    summary = db.run(**SETTINGS)
    assert (summary["run_id"], summary["model"]["action"], summary["model"]["version"]) == (3, "loaded", 1)
    assert db.sql(f"SELECT status, first_run_id, last_run_id FROM {db.state('alerts')}") == [("open", 2, 3)]
    pd.testing.assert_frame_equal(db.rows().drop(columns="_aimnet_run_id"), before, atol=0.011, rtol=0.01)
