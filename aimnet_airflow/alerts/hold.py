"""Keep the last good shadow in place when an alert is grave enough."""

from aimnet_airflow.alerts.rules import from_checks
from aimnet_airflow.errors import AlertError
from aimnet_airflow.state.record import Finding, Record

_STOPPING = {"never": (), "critical": ("critical",), "warning": ("critical", "warning")}


def all_findings(record: Record) -> list[Finding]:
    """One for each alert that the run raises, the gravest first."""
    found = [*from_checks([*(record.validation or ()), *record.audit]), *(record.findings or ())]
    unique: dict[object, Finding] = {}
    for finding in sorted(found, key=lambda finding: finding.severity != "critical"):
        unique.setdefault(finding.identity, finding)
    return [finding for finding in unique.values() if not record.ignores(finding)]


def holding(record: Record) -> list[Finding]:
    stopping = _STOPPING[record.settings.fail_on]
    return [found for found in all_findings(record) if found.severity in stopping and found.rule != "schema_change"]


def hold_back(record: Record) -> None:
    if grave := holding(record):
        raise AlertError(
            f"{record.shadow} was left as it was. {' '.join(finding.message for finding in grave[:5])} Correct the "
            "source; or, if the change is intended, run `aimnet-airflow accept` for this table and run again."
        )
