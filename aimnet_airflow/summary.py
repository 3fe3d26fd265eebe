"""A run's outcome as plain JSON data: what `--json` prints and `run_table` returns. It holds no cell values."""

import shlex
from collections.abc import Iterator
from typing import Any

from aimnet_airflow.alerts.hold import all_findings
from aimnet_airflow.model.calibration.scores import THRESHOLDS
from aimnet_airflow.state.record import ColumnReport, Record

_NAMED_COLUMNS = 8


def summarise(record: Record, run_id: int | None, status: str) -> dict[str, Any]:
    return {
        "status": status,
        "run_id": run_id,
        "source": str(record.source.table),
        "shadow": str(record.shadow),
        "shadow_schema": record.shadow.schema,
        "shadow_table": record.shadow.name,
        "scope": record.scope,
        "rows": record.rows,
        "removed": record.removed,
        "model": record.model and record.model.model_dump(exclude={"promote"}),
        "columns": {name: _column(report) for name, report in record.columns.items()},
        "needs_review": sum(report.withheld.get("needs_review", 0) for report in record.columns.values()),
        "rules": record.rules,
        "notes": list(_notes(record)),
        "validation": [check.model_dump() | {"message": str(check)} for check in record.validation or ()],
        "audit": [check.model_dump() | {"message": str(check)} for check in record.audit],
        "alerts": [finding.model_dump(exclude={"subject"}) for finding in all_findings(record)],
        "seconds": {step: round(seconds, 3) for step, seconds in record.seconds.items()},
    }


def _notes(record: Record) -> Iterator[str]:
    """What a person should know, and no alert: it would be the same every night."""
    awaiting = {name: n for name, report in record.columns.items() if (n := report.withheld.get("needs_review"))}
    if awaiting:
        names = ", ".join(f'"{name}"' for name in list(awaiting)[:_NAMED_COLUMNS])
        more = f" and {len(awaiting) - _NAMED_COLUMNS} more" if len(awaiting) > _NAMED_COLUMNS else ""
        yield (
            f"{sum(awaiting.values()):,} NULLs await review, in {names}{more}: they may be facts, so they stay NULL. "
            f"Settle them with `aimnet-airflow review --table {shlex.quote(str(record.source.table))}`."
        )
    for name, report in record.columns.items():
        for marker in report.markers:
            yield (
                f'In "{name}", {marker} looks like a marker for no value. It is not learnt from, '
                "and stays in the shadow. List it in `missing_values` to have it filled."
            )
        if report.bias:
            yield f'"{name}": {report.bias}'


def _column(report: ColumnReport) -> dict[str, Any]:
    column = report.model_dump(exclude={"confident_gaps": True, "quality": True, "score": {"right_at"}})
    column["suspect_share"] = report.quality and report.quality.suspects / report.quality.cells
    right = report.score.right_at if report.score else []
    column["at_confidence"] = {
        str(threshold): {"filled": filled, "accuracy": accuracy}
        for threshold, filled, accuracy in zip(THRESHOLDS, report.confident_gaps, right, strict=False)
    }
    return column


def brief(summary: dict[str, Any]) -> dict[str, Any]:
    """Small whatever the table's width, for XCom and Asset events."""
    columns = summary["columns"].values()
    totals = {name: sum(column[name] for column in columns) for name in ("gaps", "filled", "repaired")} | {
        "alerts": len(summary["alerts"])
    }
    totals["withheld"] = sum(sum(column["withheld"].values()) for column in columns)
    names = (
        "status",
        "run_id",
        "source",
        "shadow",
        "shadow_schema",
        "shadow_table",
        "scope",
        "rows",
        "model",
        "needs_review",
    )
    return {name: summary[name] for name in names} | totals


def estimated(column: dict[str, Any]) -> int:
    """A summary's column's NULLs that are gaps, and so got an estimate, whether or not it was written."""
    return max(
        column["gaps"] - sum(column["withheld"].get(status, 0) for status in ("not_applicable", "needs_review")), 0
    )


def right_means(right_within: str | None) -> str:
    return f"within {right_within}" if right_within else "exactly right"


def quality_text(score: dict[str, Any] | None) -> str:
    if not score or score["model"] is None:
        return ""
    if score["metric"] == "accuracy":
        return f"{score['model']:.0%} exactly right (mode {score['baseline']:.0%})"
    return f"NRMS {score['model']:.2f} (mean {score['baseline']:.2f})"
