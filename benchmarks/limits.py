"""Time and memory at the extremes. Each case runs in a process of its own, so that its peak memory is its own."""

import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import cases
from benchmarks.measure import Figures, measure


def many_values(data: Path) -> Figures:
    """20,000 cities in 40,000 rows, each with its own zip code and place."""
    rng = np.random.default_rng(0)
    city = rng.permutation(np.arange(40_000) // 2)
    latitude, longitude = rng.uniform([25, -120], [50, -70], (20_000, 2))[city].T + rng.normal(0, 0.005, (2, 40_000))
    frame = pd.DataFrame({"city": city, "zip": city * 3 + 10_000}).astype("str").assign(lat=latitude, lon=longitude)
    case = cases.together(frame, ["city"], 0.2, 0)
    answerable = frame["city"][case.hidden["city"]].isin(case.gappy["city"]).mean()
    return measure(case, "ours", 0) | {"answerable": answerable}


def many_columns(data: Path) -> Figures:
    """200 numbers and 100 categories in 10,000 rows, driven by 12 hidden factors."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(10_000, 12)) @ rng.normal(size=(12, 300)) + rng.normal(size=(10_000, 300))
    frame = pd.DataFrame(numbers).add_prefix("c")
    frame = frame.assign(**{c: pd.qcut(frame[c], 5, list("abcde")).astype("str") for c in frame.columns[:100]})
    return measure(cases.at_random(frame, 0.2, 0), "ours", 0)


def many_rows(data: Path) -> Figures:
    """Fit on flights' numeric columns, then fill them with the loaded model."""
    from aimnet_airflow import AimNetImputer

    frame = cases.at_random(cases.load(data, "flights").select_dtypes("number"), 0.2, 0).gappy
    imputer = AimNetImputer(numeric=list(frame), withhold=False)
    start = time.perf_counter()
    loaded = AimNetImputer.from_bytes(imputer.fit(frame).to_bytes())
    fitted = time.perf_counter()
    filled = loaded.impute(frame).status.notna().to_numpy().sum()
    end = time.perf_counter()
    return {"seconds": end - start, "cells_per_second": filled / (end - fitted)}


def busy(data: Path) -> Figures:
    """eeg_eye alone, and with another process spinning on every core."""
    case = cases.build(data, "random/eeg_eye/0.2", 0)
    idle = measure(case, "ours", 0)["seconds"]
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        return measure(case, "ours", 0) | {"idle_seconds": idle}
    finally:
        for other in others:
            other.kill()


def _with_memory(name: str, data: Path) -> Figures:
    return globals()[name](data) | {"gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def measure_limit(name: str, data: Path) -> Figures:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_memory, name, data).result()
