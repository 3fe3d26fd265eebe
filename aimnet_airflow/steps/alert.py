"""Record what the run found wrong, and tell of it. This step also follows a failed one."""

import logging
from collections.abc import Callable, Mapping

from aimnet_airflow.alerts.hold import all_findings, holding
from aimnet_airflow.alerts.ledger import Ledger
from aimnet_airflow.alerts.message import Message
from aimnet_airflow.errors import TransientError
from aimnet_airflow.state.record import Finding
from aimnet_airflow.state.run import Run

log = logging.getLogger(__name__)

Channels = Mapping[str, Callable[[Message], None]]


def alert(run: Run, channels: Channels | None = None, url: str | None = None) -> list[Finding]:
    """Returns the run's findings. If a channel fails, its alerts stay due and the others are still told."""
    record, ledger, channels = run.record, Ledger(run.books, run.shadow), channels or {}
    findings = all_findings(record)
    if not run.done and not holding(record) and not any(finding.severity == "critical" for finding in findings):
        cause = run.stored("error") or "A task was killed or could not reach the warehouse; see its log."
        findings.insert(0, Finding(rule="run_failed", severity="critical", message=f"The run failed. {cause}"))
    if run.status != "superseded":
        ledger.record(run, findings, resolve=run.done and not record.backfill, deliver=bool(channels))
    for finding in findings:
        log.warning("Alert (%s, %s): %s", finding.rule, finding.severity, finding.message)
    broken = []
    for name, send in channels.items():
        if unsent := ledger.unsent(name):
            facts = [
                {
                    "rule": a.rule,
                    "column": a.column_name,
                    "severity": a.severity,
                    "status": a.status,
                    "message": a.message,
                }
                for a in unsent
            ]
            try:
                send(Message.of(run.shadow, facts, url))
            except Exception as error:  # Its text may hold a webhook's secret, so only its type is told.
                broken.append(f"{name} ({type(error).__name__})")
            else:
                ledger.mark_sent(name, unsent)
    if broken:
        raise TransientError(
            f"Alerts could not be sent through {', '.join(broken)}. Check its connection. "
            "They stay due, and go out with the next attempt or run."
        )
    if channels:
        ledger.settle(list(channels))
    return findings
