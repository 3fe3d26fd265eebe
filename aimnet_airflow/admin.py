"""What a person does between runs: read reports, accept changes, and choose model versions."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aimnet_airflow.errors import SettingsError
from aimnet_airflow.names import split_name, suggest
from aimnet_airflow.report.health import read_health
from aimnet_airflow.state.books import Books
from aimnet_airflow.state.run import Run


def find_shadow(books: Books, typed: str) -> str:
    """The shadow that is meant by its own name or by its source's. The source need not exist any more."""
    known = (
        books.warehouse.query(sa.select(books.runs.c.shadow, books.runs.c.source).distinct()) if books.exist() else []
    )
    wanted = [part.casefold() for part in split_name(typed)]

    def matches(name: str) -> bool:
        return [part.casefold() for part in split_name(name)][-len(wanted) :] == wanted

    found = {shadow for shadow, _ in known if shadow == typed} or {
        s for s, source in known if matches(s) or matches(source)
    }
    if len(found) == 1:
        return found.pop()
    if found:
        raise SettingsError(f"{typed} could mean the shadow {' or '.join(sorted(found))}. Give one of these names.")
    remedy = suggest(typed, [source for _, source in known]) or " Check --table and --state-schema."
    raise SettingsError(f'"{books.state_schema}" has no run of {typed}.{remedy}')


def _open(books: Books, row: Any) -> Run:
    return Run.open(books.warehouse, {"run_id": row.run_id, "shadow": row.shadow, "state_schema": books.state_schema})


def write_reports(books: Books, folder: Path, table: str | None = None, run_id: int | None = None) -> Path:
    """One run's page; or with no table or run, each table's latest page and an index. Returns the page to open."""
    from aimnet_airflow.report.page import render_index, render_report

    condition = books.runs.c.shadow == find_shadow(books, table) if table else sa.true()
    chosen = read_health(books, condition & (books.runs.c.run_id == run_id if run_id else sa.true()))
    if not chosen:
        raise SettingsError(f'"{books.state_schema}" has no such run. `aimnet-airflow status` lists the latest ones.')
    with_index = not table and not run_id
    pages = {
        f"run-{health.run.run_id}.html": render_report(_open(books, health.run), "index.html" if with_index else None)
        for health in chosen
    }
    if with_index:
        pages["index.html"] = render_index(list(zip(chosen, pages, strict=True)))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, page in pages.items():
            (folder / name).write_text(page, "utf-8")
    except OSError as error:
        raise SettingsError(f"Cannot write to {folder}: {error.strerror}. Choose another --output.") from None
    return folder / list(pages)[-1]
