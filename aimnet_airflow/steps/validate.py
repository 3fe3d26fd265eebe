"""Check the snapshot with Great Expectations, and note the cells that the model must not learn from."""

from dataclasses import replace

import pandas as pd

from aimnet_airflow.checks.gate import enforce
from aimnet_airflow.checks.suite import Expectation, checkable
from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.features.roles import Role
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.record import Check
from aimnet_airflow.state.run import ROW, ROW_SQL, Run
from aimnet_airflow.steps.reading import read_rows, roles_of, sampled
from aimnet_airflow.steps.staleness import why_unusable


def validate(run: Run) -> list[Check]:
    with run.step("validate"):
        suite, skipped = checkable(run.record)
        # Until the flags are whole the run counts as not validated, should it die here.
        run.record.validation = None
        with run.locked():
            run.save()
            run.warehouse.execute(f"DROP TABLE IF EXISTS {run.flagged.sql}")
            run.warehouse.create_scratch(run.flagged, [f"{ROW_SQL} bigint", "place integer"])
        checks = run.record.validation = (_check(run, suite) if suite else []) + skipped
        run.save()
        enforce(checks, str(run.record.source.table), "Correct the data")
    return checks


def _check(run: Run, suite: list[Expectation]) -> list[Check]:
    from aimnet_airflow.checks.gx import checker  # It takes seconds, which a run with nothing to check is spared.

    names = run.record.source.names
    with checker(run) as gx:
        checks = gx.check(run.source, suite)
        _defer(run, [(e, c) for e, c in zip(suite, checks, strict=True) if c.outcome == "failed"])
        for expectation, check in zip(suite, checks, strict=True):
            if check.unexpected and not expectation.about_gaps and not any(check.blocks for check in checks):
                for rows in gx.failing_rows(run.snapshot, expectation):
                    for name in expectation.columns or expectation.mentions(names):
                        run.warehouse.write(run.flagged, pd.DataFrame({"row": rows, "place": names.index(name)}))
    run.warehouse.create_index(run.flagged, f"{run.flagged.name}_row", [ROW])
    return checks


def _defer(run: Run, failed: list[tuple[Expectation, Check]]) -> None:
    """What filling or repair will cure is enforced on the result instead."""
    curable = [(e, c) for e, c in failed if e.about_gaps or (c.unexpected and run.settings.repair)]
    roles = _expected_roles(run) if curable else {}
    filled = [name for name, role in roles.items() if role.fill or role.named]
    for expectation, check in curable:
        cured = filled if expectation.about_gaps else run.record.repairable(roles)
        if set(cured) & set(expectation.columns or expectation.mentions(run.record.source.names)):
            check.outcome = "deferred"


def _expected_roles(run: Run) -> dict[Label, Role]:
    """What a new model or the current one would fill. The result's audit catches a wrong guess."""
    current = Models(run.books, run.shadow).current()
    roles = roles_of(run.record, read_rows(run, sampled(run)))
    if current and not why_unusable(current, run.record):
        roles |= {name: replace(roles[name], fill=True) for name in current.filled_columns}
    return roles
