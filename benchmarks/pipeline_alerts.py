"""False alerts on healthy days, and faults caught on their first day.

    python benchmarks/pipeline_alerts.py --data FOLDER

A day is a fresh random sample of a real table, of a size that varies by 10%, which replaces the source.
"""

import argparse
import json
import logging
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from aimnet_airflow import AimNetError, run_table

# Rows a day; a numeric column; two columns to swap; a column to shuffle.
TABLES = {
    "nypd": (1_500, "latitude", ("x_coord_cd", "y_coord_cd"), "boro_nm"),
    "chicago_taxi": (2_500, "fare", ("pickup_community_area", "dropoff_community_area"), "trip_miles"),
    "flights": (2_500, "air_time", ("dep_delay", "arr_delay"), "carrier"),
    "casp": (2_000, "f4", ("f1", "f2"), "f6"),
    "hospital": (400, "sample", ("city", "county_name"), "condition"),
}


def run(folder, frame):
    with closing(sqlite3.connect(folder / "t.db")) as connection:
        frame.to_sql("t", connection, index=False, if_exists="replace")
    try:
        return run_table(f"sqlite:///{folder}/t.db", "t")
    except AimNetError as error:
        return error.summary


def simulate(name, table, days, rng):
    rows, number, (left, right), shuffled = TABLES[name]

    def healthy():
        frame = table.sample(int(rows * rng.uniform(0.9, 1.1)), random_state=rng)
        return frame.assign(**{number: frame[number].mask(rng.random(len(frame)) < 0.03)})

    faults = {
        "NULLs": (lambda f: f.assign(**{number: f[number].mask(rng.random(len(f)) < 0.28)}), {number}),
        "cents": (lambda f: f.assign(**{number: f[number] * 100}), {number}),
        "swapped": (lambda f: f.assign(**{left: f[right], right: f[left]}), {left, right}),
        "shuffled": (lambda f: f.assign(**{shuffled: rng.permutation(f[shuffled].to_numpy())}), {shuffled}),
        "half": (lambda f: f[::2], {None}),
    }
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "healthy")).mkdir()
        summaries = [run(folder, healthy()) for _ in range(days)]
        false = [alert["message"] for summary in summaries for alert in summary["alerts"]]
        trained = sum(summary["model"]["action"] == "trained" for summary in summaries if summary["model"])
        noisy = sum(bool(summary["alerts"]) for summary in summaries)
        print(f"{name}: false alerts on {noisy} of {days} days, {trained} models trained", *false, sep="\n  ")
        for fault, (change, columns) in faults.items():
            alerts = run(shutil.copytree(folder, Path(scratch, fault)), change(healthy()))["alerts"]
            rules = sorted({alert["rule"] for alert in alerts if alert["column"] in columns})
            print(f"  {fault}: {', '.join(rules) or 'MISSED'} ({len(alerts)} alerts)", flush=True)


def real_days(flights, days):
    """The year's first days as they were, storms and holidays included."""
    with tempfile.TemporaryDirectory() as folder:
        dated = list(flights.groupby(["month", "day"]))[:days]
        alerts = {date: run(Path(folder), frame)["alerts"] for date, frame in dated}
    print(f"flights, real days: alerts on {sum(map(bool, alerts.values()))} of {days}")
    for (month, day), found in alerts.items():
        if found:
            print(f"  {month}/{day}:", len(found), found[0]["message"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--days", type=int, default=100)
    parser.add_argument("--tables", nargs="*", default=list(TABLES))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    known = json.loads((arguments.data / "datasets.json").read_text())
    for name in arguments.tables:
        simulate(name, pd.read_csv(arguments.data / known[name]["file"]), arguments.days, np.random.default_rng(0))
    real_days(pd.read_csv(arguments.data / known["flights"]["file"]), arguments.days)


if __name__ == "__main__":
    main()
