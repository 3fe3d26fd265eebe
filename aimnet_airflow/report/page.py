"""Gather a run's facts, and render them."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from jinja2 import Environment, PackageLoader, StrictUndefined

from aimnet_airflow.alerts.history import profiles_of
from aimnet_airflow.alerts.hold import all_findings
from aimnet_airflow.alerts.profile import Profile
from aimnet_airflow.report import charts
from aimnet_airflow.report.facts import MAX_CHARTED
from aimnet_airflow.report.health import Health, verdict
from aimnet_airflow.state.run import Run
from aimnet_airflow.summary import estimated, quality_text, right_means, summarise

_TREND_RUNS = 60
_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_templates.filters |= {
    "count": "{:,}".format,
    "share": "{:.0%}".format,
    "moment": "{:%Y-%m-%d %H:%M} UTC".format,
    "quality": quality_text,
    "right_means": right_means,
}


def render_index(tables: Sequence[tuple[Health, str]], problems: Sequence[str] = ()) -> str:
    """Each table's health, with a link to its latest report."""
    return _templates.get_template("index.html").render(tables=tables, problems=problems)


def render_message(title: str, text: str) -> str:
    return _templates.get_template("index.html").render(tables=None, problems=[text], title=title)


def render_report(run: Run, index_url: str | None = None) -> str:
    summary, facts, alerts = summarise(run.record, run.id, run.status), run.stored("report") or {}, run.books.alerts
    findings, observed = all_findings(run.record), profiles_of(run.books, run.id)
    alerted = {finding.column for finding in findings}
    columns = sorted(
        summary["columns"].items(), key=lambda item: (item[0] not in alerted, -item[1]["filled"], -item[1]["gaps"])
    )
    cards = []
    for name, column in [(n, c) for n, c in columns if n in run.record.filling and run.record.model][:MAX_CHARTED]:
        imputed, quality = facts.get("imputed", {}).get(name), run.record.columns[name].quality
        card = {
            "name": name,
            "evidence": facts.get("nulls", {}).get(name) or [found["evidence"] for found in column["nulls"]],
            "estimated": estimated(column),
            "groups": facts.get("groups", {}).get(name, []),  # as runs of the first release stored their evidence
            "calibration_cells": quality and quality.cells,
        }
        card["distribution"] = imputed and name in observed and charts.distribution(observed[name], Profile(**imputed))
        card["worked"] = column["repaired"] or card["estimated"]
        cards.append(column | card | {"calibration": quality and charts.calibration(quality.calibration)})
    history = alerts.select().where((alerts.c.shadow == run.shadow) & (alerts.c.first_run_id <= run.id))
    attention = facts.get("attention")
    return _templates.get_template("report.html").render(
        summary=summary,
        verdict=verdict(run.status, len(findings)),
        started=run.stored("started_at"),
        error=run.stored("error"),
        slice=run.settings.where,
        findings=findings,
        columns=columns,
        alerted=alerted,
        cards=cards,
        attention=attention and attention["data"] and attention["columns"] and charts.attention(attention),
        alerts=run.warehouse.query(history.order_by(alerts.c.alert_id.desc()).limit(30)),
        trends=_trends(run),
        index_url=index_url,
    )


def _trends(run: Run) -> dict[str, Any]:
    runs, stats, alerts = run.books.runs, run.books.column_stats, run.books.alerts
    ours = (runs.c.shadow == run.shadow) & (runs.c.run_id <= run.id) & (runs.c.scope == run.record.scope)
    alerted = sa.exists().where(
        (alerts.c.shadow == run.shadow) & runs.c.run_id.between(alerts.c.first_run_id, alerts.c.last_run_id)
    )
    gaps = sa.cast(sa.func.sum(stats.c.gaps), sa.Float) / sa.func.nullif(runs.c.row_count * sa.func.count(), 0)
    measures = runs.c.row_count, gaps, sa.func.avg(stats.c.loss)
    select = sa.select(runs.c.run_id, alerted, *measures).join(stats, stats.c.run_id == runs.c.run_id).where(ours)
    rows = run.warehouse.query(select.group_by(runs.c.run_id).order_by(runs.c.run_id.desc()).limit(_TREND_RUNS))[::-1]
    trends = {}
    for i, title in enumerate(("Rows", "Cells that are NULL", "The model's error on observed cells")):
        if len(points := [(row[0], float(row[2 + i]), row[1]) for row in rows if row[2 + i] is not None]) > 1:
            trends[title] = charts.trend(points, i > 0)
    return trends
