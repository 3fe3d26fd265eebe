"""Withhold the estimates that break a rule, then check the result as readers would get it."""

from typing import TYPE_CHECKING

from aimnet_airflow.checks.gate import enforce
from aimnet_airflow.checks.suite import CUSTOM_SQL, Expectation, checkable
from aimnet_airflow.model.calibration.scores import THRESHOLDS
from aimnet_airflow.model.statuses import STATUSES
from aimnet_airflow.shadow.result import estimate_column, reject
from aimnet_airflow.state.run import ROW_SQL, Run

if TYPE_CHECKING:
    from aimnet_airflow.checks.gx import Checker

_STATUSES = (*STATUSES, "repaired")
_LIST_ROWS = 20_000
_BATCH = 100
_OWN_COLUMNS = 20  # Each costs GX some milliseconds, and all come from the same code.


def audit(run: Run) -> None:
    record = run.record
    if not record.rows:
        return
    from aimnet_airflow.checks.gx import checker

    _reject_misfits(run)
    deferred = {name for c in record.validation or () if c.outcome == "deferred" for name in c.columns}
    touched = {*record.filling, *deferred}
    suite = [
        e
        for e in checkable(record)[0]
        if not e.about_shape and (e.type == CUSTOM_SQL or touched & set(e.mentions(record.source.names)))
    ]
    with checker(run) as gx:
        checks = gx.check(run.audited, suite)
        # First the estimates that an expectation is about; then those that only made its condition true.
        for wider in (False, True):
            broken = [e for e, c in zip(suite, checks, strict=True) if c.unexpected and (wider or not e.about_gaps)]
            if sum(_reject_failing(run, gx, expectation, wider) for expectation in broken):
                checks = gx.check(run.audited, suite)
        _count(run)
        for expectation, check in zip(suite, checks, strict=True):
            if expectation.about_gaps and check.outcome == "failed" and check.columns[0] in record.filling:
                report = record.columns[check.columns[0]]
                if report.filled + sum(report.withheld.values()) >= report.gaps:
                    check.outcome = "withheld"
        own = gx.check(run.estimates, _own_expectations(run))
    for name, check in zip(record.filling, own[1:], strict=False):
        check.columns = [record.columns[name].companions["confidence"]]
    record.audit = checks + own
    run.save()
    enforce(record.audit, f"The result for {record.shadow}", "Raise `min_confidence` or leave the column unfilled")


def _own_expectations(run: Run) -> list[Expectation]:
    """Whatever the user expects: every row with a gap was seen, and each confidence is a probability."""
    suite = [Expectation("expect_table_row_count_to_equal", {"value": run.record.gap_rows}, "critical")]
    for name in run.record.filling[:_OWN_COLUMNS]:
        confidence = {"column": estimate_column(run, name, "confidence"), "min_value": 0, "max_value": 1}
        suite.append(Expectation("expect_column_values_to_be_between", confidence, "critical"))
    return suite


def _reject_misfits(run: Run) -> None:
    """What a column's type or the source's own CHECK constraints would refuse."""
    for name in run.record.filling:
        if limits := run.record.source.column(name).limits:
            values = f"(SELECT {ROW_SQL}, {estimate_column(run, name, 'value')} AS value FROM {run.estimates.sql}) AS e"
            reject(run, [name], f"{ROW_SQL} IN (SELECT {ROW_SQL} FROM {values} WHERE NOT ({' AND '.join(limits)}))")
    for check, names in run.record.source.checks:
        reject(run, names, f"{ROW_SQL} IN (SELECT {ROW_SQL} FROM {run.result.sql} WHERE NOT ({check}))")


def _reject_failing(run: Run, gx: "Checker", expectation: Expectation, wider: bool) -> int:
    mentioned = expectation.mentions(run.record.source.names)
    names = [n for n in mentioned if (n in expectation.columns) != wider and n in run.record.filling]
    if not names or (expectation.about_gaps and expectation.columns[0] in run.record.filling):
        return 0
    return sum(
        reject(run, names, f"{ROW_SQL} IN ({', '.join(map(str, rows[i : i + _LIST_ROWS]))})")
        for rows in gx.failing_rows(run.result, expectation)
        for i in range(0, len(rows), _LIST_ROWS)
    )


def _count(run: Run) -> None:
    """Each column's gaps by status and by confidence. In batches, because a query returns only so many columns."""
    filling = run.record.filling
    for start in range(0, len(filling), _BATCH):
        counts = []
        for name in filling[start : start + _BATCH]:
            status, confidence = (estimate_column(run, name, part) for part in ("status", "confidence"))
            conditions = [f"{status} = '{word}'" for word in _STATUSES]
            conditions += [
                f"{confidence} >= {threshold} AND {status} IN ('imputed', 'low_confidence')" for threshold in THRESHOLDS
            ]
            counts += [f"count(*) FILTER (WHERE {condition})" for condition in conditions]
            counts.append(f"avg({confidence}) FILTER (WHERE {status} = 'imputed')")
        found = iter(run.warehouse.query(f"SELECT {', '.join(counts)} FROM {run.estimates.sql}")[0])
        for name in filling[start : start + _BATCH]:
            report, by_status = run.record.columns[name], {word: next(found) for word in _STATUSES}
            report.filled, report.repaired = by_status.pop("imputed"), by_status.pop("repaired")
            report.withheld = {word: count for word, count in by_status.items() if count}
            report.confident_gaps = [next(found) for _ in THRESHOLDS]
            report.expected_right = next(found)
