"""Each run's column statistics, and the baseline that healthy runs make."""

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from aimnet_airflow.alerts.profile import Profile
from aimnet_airflow.state.books import Books
from aimnet_airflow.state.run import Run

WINDOW = 28
_FULLEST_ROWS = 50  # Fewer rows may have no NULL by chance.


@dataclass
class Stats:
    rows: int
    gaps: int
    profile: Profile


@dataclass
class Baseline:
    """Oldest first. `same_rows`: these runs covered what this one does, and not other slices."""

    same_rows: bool = True
    row_counts: list[int] = field(default_factory=list)
    columns: dict[str, list[Stats]] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)  # in the last published run


@dataclass
class Fullest:
    """The healthy run in which a column had the smallest share of NULLs."""

    rows: int
    null_share: float
    profiles: dict[str, Profile]


def fullest_run(books: Books, shadow: str, column: str) -> Fullest | None:
    runs, stats = books.runs, books.column_stats
    share = sa.cast(stats.c.gaps, sa.Float) / runs.c.row_count
    select = sa.select(runs.c.run_id, runs.c.row_count, share).join(stats, stats.c.run_id == runs.c.run_id)
    healthy = (runs.c.shadow == shadow) & (stats.c.column_name == column) & stats.c.healthy
    large = (runs.c.scope != "changes") & (runs.c.row_count >= _FULLEST_ROWS)
    found = books.warehouse.query(select.where(healthy & large).order_by(share, runs.c.run_id.desc()).limit(1))
    return Fullest(found[0][1], float(found[0][2]), profiles_of(books, found[0][0])) if found else None


def save_stats(run: Run, profiles: dict[str, Profile]) -> None:
    table = run.books.column_stats
    rows = [
        {
            "run_id": run.id,
            "column_name": name,
            "column_type": run.record.source.column(name).type,
            "role": report.role,
            "gaps": report.gaps,
            "loss": report.quality and report.quality.loss,
            "suspect_share": report.quality and report.quality.suspects / report.quality.cells,
            "healthy": False,
            "profile": profiles[name].model_dump(),
        }
        for name, report in run.record.columns.items()
    ]
    with run.locked() as connection:
        connection.execute(table.delete().where(table.c.run_id == run.id))
        connection.execute(table.insert(), rows)


def close_stats(run: Run) -> None:
    """Record what was filled, and let the run join the baseline wherever it raised no alert."""
    table, runs = run.books.column_stats, run.books.runs
    unwell = {finding.column for finding in run.record.findings or () if finding.about_data}
    this = table.c.run_id == run.id
    for name in run.record.filling:
        filled = run.record.columns[name].filled
        run.warehouse.execute(table.update().where(this & (table.c.column_name == name)).values(filled=filled))
    if run.record.rows and not run.record.backfill:
        run.warehouse.execute(
            table.update().where(this & table.c.column_name.not_in(unwell - {None})).values(healthy=True)
        )
        if None not in unwell:
            run.warehouse.execute(runs.update().where(runs.c.run_id == run.id).values(healthy=True))


def profiles_of(books: Books, run_id: int) -> dict[str, Profile]:
    table = books.column_stats
    rows = books.warehouse.query(sa.select(table.c.column_name, table.c.profile).where(table.c.run_id == run_id))
    return {name: Profile.model_validate(profile) for name, profile in rows}


def read_baseline(run: Run) -> Baseline:
    """Like is compared with like: earlier runs of the same condition if there are any, else the other slices."""
    warehouse, runs, stats = run.warehouse, run.books.runs, run.books.column_stats
    ours = (runs.c.shadow == run.shadow) & (runs.c.run_id < run.id)
    baseline = Baseline()
    last = sa.select(sa.func.max(runs.c.run_id)).where(ours & (runs.c.status == "published")).scalar_subquery()
    baseline.types = dict(
        warehouse.query(sa.select(stats.c.column_name, stats.c.column_type).where(stats.c.run_id == last))
    )

    earlier = ours & (runs.c.as_of <= run.stored("as_of")) & (runs.c.scope == run.record.scope)
    same = earlier & runs.c.slice.is_not_distinct_from(run.settings.where)
    baseline.same_rows = bool(warehouse.value(sa.select(sa.exists().where(same & runs.c.healthy))))
    like = same if baseline.same_rows else earlier
    counts = sa.select(runs.c.row_count).where(like & runs.c.healthy).order_by(runs.c.run_id.desc()).limit(WINDOW)
    baseline.row_counts = [count for (count,) in reversed(warehouse.query(counts))]
    baseline.same_rows &= run.record.scope != "changes"

    age = sa.func.row_number().over(partition_by=stats.c.column_name, order_by=stats.c.run_id.desc()).label("age")
    healthy = sa.select(stats.c.run_id, stats.c.column_name, runs.c.row_count, age).join(
        runs, runs.c.run_id == stats.c.run_id
    )
    recent: Any = healthy.where(like & stats.c.healthy).subquery()
    joined = sa.select(stats.c.column_name, recent.c.row_count, stats.c.gaps, stats.c.profile).join(
        recent, (recent.c.run_id == stats.c.run_id) & (recent.c.column_name == stats.c.column_name)
    )
    for name, rows, gaps, profile in warehouse.query(joined.where(recent.c.age <= WINDOW).order_by(stats.c.run_id)):
        baseline.columns.setdefault(name, []).append(Stats(rows, gaps, Profile.model_validate(profile)))
    return baseline
