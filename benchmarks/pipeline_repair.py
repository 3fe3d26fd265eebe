"""How well `repair` finds wrong cells, and how little it changes on clean tables.

python benchmarks/pipeline_repair.py --data FOLDER
"""

import argparse
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from aimnet_airflow import run_table

CLEAN = "hospital tic_tac_toe mammogram thoracic contraceptive solar_flare credit australian eeg_eye nypd chicago_taxi"


def repaired(frame):
    """The shadow's values, which of them are repairs, and the repairs' confidences."""
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/t.db")) as connection:
        frame.to_sql("t", connection, index=False)
        run_table(f"sqlite:///{folder}/t.db", "t", repair=True)
        shadow = pd.read_sql("SELECT * FROM t_shadow ORDER BY rowid", connection)
    status, confidence = (shadow.reindex(columns=[f"{c}__{part}" for c in frame]) for part in ("status", "confidence"))
    changed = (status == "repaired").to_numpy()
    return shadow[frame.columns], changed, confidence.to_numpy(float)[changed]


def score(name, dirty, clean):
    values, changed, confidence = repaired(dirty)
    wrong, right = ((dirty != clean) & clean.notna()).to_numpy(), changed & (values == clean).to_numpy()
    precision, recall = right.sum() / max(changed.sum(), 1), right.sum() / wrong.sum()
    f1 = 2 * precision * recall / (precision + recall)
    print(f"{name}: {right.sum()} right of {changed.sum()} repairs, {wrong.sum()} wrong cells")
    print(f"  precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}, mean confidence {confidence.mean():.3f}")
    print("  missed:", {c: int(n) for c, n in zip(dirty, (wrong & ~right).sum(0), strict=True) if n})
    print("  spoilt:", {c: int(n) for c, n in zip(dirty, (changed & ~right).sum(0), strict=True) if n})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--clean", nargs="*", default=CLEAN.split())
    arguments = parser.parse_args()
    known = json.loads((arguments.data / "datasets.json").read_text())

    dirty, clean = (pd.read_csv(arguments.data / f"hospital_errors_{n}.csv.gz", dtype=str) for n in ("dirty", "clean"))
    score("hospital errors", dirty, clean)

    clean, rng = pd.read_csv(arguments.data / known["nypd"]["file"]), np.random.default_rng(0)
    dirty, boroughs = clean.copy(), clean["boro_nm"].unique()
    for row in rng.choice(len(clean), len(clean) // 50, replace=False):
        dirty.loc[row, "boro_nm"] = rng.choice([name for name in boroughs if name != clean["boro_nm"][row]])
    score("nypd, 2% of boroughs swapped", dirty, clean)

    for name in arguments.clean:
        frame = pd.read_csv(arguments.data / known[name]["file"])
        changed = repaired(frame)[1]
        columns = {c: int(n) for c, n in zip(frame, changed.sum(0), strict=True) if n}
        print(f"{name}: {changed.sum() / frame.count().sum():.3%} of clean cells changed {columns}", flush=True)


if __name__ == "__main__":
    main()
