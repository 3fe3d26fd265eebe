"""A run's outcome as plain JSON data: what `--json` prints and `run_table` returns. It holds no cell values."""

from typing import Any

from aimnet_airflow.alerts.hold import all_findings
from aimnet_airflow.model.scores import THRESHOLDS
from aimnet_airflow.state.record import ColumnReport, Record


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
        "validation": [check.model_dump() | {"message": str(check)} for check in record.validation or ()],
        "audit": [check.model_dump() | {"message": str(check)} for check in record.audit],
        "alerts": [finding.model_dump(exclude={"subject"}) for finding in all_findings(record)],
        "seconds": {step: round(seconds, 3) for step, seconds in record.seconds.items()},
    }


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
    names = ("status", "run_id", "source", "shadow", "shadow_schema", "shadow_table", "scope", "rows", "model")
    return {name: summary[name] for name in names} | totals


def quality_text(score: dict[str, Any] | None) -> str:
    if not score or score["model"] is None:
        return ""
    if score["metric"] == "accuracy":
        return f"{score['model']:.0%} right (mode {score['baseline']:.0%})"
    return f"NRMS {score['model']:.2f} (mean {score['baseline']:.2f})"
