"""Check the snapshot with Great Expectations, and note the cells that the model must not learn from."""

from dataclasses import replace

import pandas as pd

from aimnet_airflow.checks.gate import enforce
from aimnet_airflow.checks.gx import checker
from aimnet_airflow.checks.suite import suite_of
from aimnet_airflow.model.arrays import Label
from aimnet_airflow.model.roles import Role
from aimnet_airflow.state.models import Models
from aimnet_airflow.state.record import Check
from aimnet_airflow.state.run import ROW, ROW_SQL, Run
from aimnet_airflow.steps.reading import read_rows, roles_of, sampled
from aimnet_airflow.steps.staleness import why_unusable


def validate(run: Run) -> list[Check]:
    record, warehouse = run.record, run.warehouse
    with run.step("validate"), checker(run) as gx:
        suite = suite_of(record)
        checks = gx.check(run.source, suite)
        failed = [(e, c) for e, c in zip(suite, checks, strict=True) if c.outcome == "failed"]
        curable = [(e, c) for e, c in failed if e.about_gaps or (c.unexpected and run.settings.repair)]
        roles = _expected_roles(run) if curable else {}
        for expectation, check in curable:
            cured = (
                [n for n, role in roles.items() if role.fill or role.named]
                if expectation.about_gaps
                else record.repairable(roles)
            )
            if set(cured) & set(expectation.columns or expectation.mentions(record.source.names)):
                check.outcome = "deferred"

        # Until the flags are whole the run counts as not validated, should it die here.
        record.validation = None
        with run.locked():
            run.save()
            warehouse.execute(f"DROP TABLE IF EXISTS {run.flagged.sql}")
            warehouse.create_scratch(run.flagged, [f"{ROW_SQL} bigint", "place integer"])
        for expectation, check in zip(suite, checks, strict=True):
            if check.unexpected and not expectation.about_gaps and not any(check.blocks for check in checks):
                for rows in gx.failing_rows(run.snapshot, expectation):
                    for name in expectation.columns or expectation.mentions(record.source.names):
                        warehouse.write(
                            run.flagged, pd.DataFrame({"row": rows, "place": record.source.names.index(name)})
                        )
        warehouse.create_index(run.flagged, f"{run.flagged.name}_row", [ROW])
        record.validation = checks
        run.save()
        enforce(checks, str(record.source.table), "Correct the data")
    return checks


def _expected_roles(run: Run) -> dict[Label, Role]:
    """What a new model or the current one would fill. The result's audit catches a wrong guess."""
    current = Models(run.books, run.shadow).current()
    roles = roles_of(run.record, read_rows(run, sampled(run)))
    if current and not why_unusable(current, run.record):
        roles |= {name: replace(roles[name], fill=True) for name in current.filled_columns}
    return roles
