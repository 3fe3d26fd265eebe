"""The `aimnet-airflow` command."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aimnet_airflow import terminal
from aimnet_airflow.errors import AimNetError, SettingsError
from aimnet_airflow.privacy import guarded, private
from aimnet_airflow.settings import Settings, read_settings

if TYPE_CHECKING:
    from aimnet_airflow.state.books import Books

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Url = Annotated[str | None, typer.Option(envvar="AIMNET_URL", help="postgresql://... or sqlite:////path/to/file.db")]
Shadow = Annotated[str, typer.Option("--table", help="A source table, or its shadow.")]
StateSchema = Annotated[str, typer.Option(help="Where the bookkeeping is.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, on failure too.")]


@app.callback()
def main(verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log each step.")] = False) -> None:
    """Fill the gaps in warehouse tables, and say how sure each estimate is."""
    logger = logging.getLogger("aimnet_airflow")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO if verbose else logging.ERROR)


@app.command()
def run(
    url: Url = None,
    table: Annotated[str | None, typer.Option(help="The table or view, such as sales.orders.")] = None,
    config: Annotated[Path | None, typer.Option(help="A YAML file of settings.")] = None,
    where: Annotated[str | None, typer.Option(help="A SQL condition: replace only this slice.")] = None,
    as_of: Annotated[datetime | None, typer.Option(help="When the slice's period ended, if it is a backfill.")] = None,
    retrain: Annotated[bool, typer.Option("--retrain", help="Train even if the model still fits.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and write nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fill one table's gaps into its shadow table."""

    def work() -> dict[str, Any]:
        if not url or not table:
            raise SettingsError("Give --table, and --url or the environment variable AIMNET_URL.")
        given = read_settings(config).model_dump() if config else {}
        settings = Settings.parse(
            given | {k: v for k, v in (("where", where), ("retrain", retrain or None)) if v is not None}
        )
        from aimnet_airflow.pipeline import dry_run_on, run_on
        from aimnet_airflow.warehouse.connect import connect

        with connect(url) as warehouse, terminal.progress_bars() as progress:
            if dry_run:
                return dry_run_on(warehouse, table, settings)
            summary = run_on(warehouse, table, settings, as_of and as_of.astimezone(), progress)
        if summary["status"] == "superseded":
            summary["error"] = (
                f"A newer run has already published these rows of {summary['shadow']}. Nothing was changed."
            )
        return summary

    summary = _attempt(work)
    if as_json:
        typer.echo(json.dumps(summary, allow_nan=False))
    elif "error" not in summary:
        terminal.show(summary, terminal.console())
    else:
        terminal.show_alerts(
            [a for a in summary["alerts"] if a["message"][:-1] not in summary["error"]], terminal.console()
        )
    _exit(summary)


@app.command()
def report(
    url: Url = None,
    table: Annotated[str | None, typer.Option(help="A source or its shadow. By default, all, with an index.")] = None,
    run_id: Annotated[int | None, typer.Option("--run", help="By default, the latest run.")] = None,
    output: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("aimnet-reports"),
    state_schema: StateSchema = "aimnet",
) -> None:
    """Write self-contained HTML reports. They show values from the tables."""
    with _books(url, state_schema) as books:
        from aimnet_airflow.admin import write_reports

        typer.echo(write_reports(books, output, table, run_id))


@app.command()
def accept(
    table: Shadow,
    url: Url = None,
    rule: Annotated[str | None, typer.Option(help="Only alerts of this rule.")] = None,
    column: Annotated[str | None, typer.Option(help="Only alerts on this column.")] = None,
    state_schema: StateSchema = "aimnet",
) -> None:
    """Accept what a table's open alerts found as the new normal."""
    with _books(url, state_schema) as books:
        from aimnet_airflow.admin import find_shadow
        from aimnet_airflow.alerts.ledger import Ledger

        accepted = Ledger(books, find_shadow(books, table)).accept(rule, column)
        if not accepted:
            raise SettingsError("No open alert about the data matches. `aimnet-airflow status` lists the open ones.")
        typer.echo("\n".join(f"Accepted: {alert.message}" for alert in accepted))


@app.command()
def status(url: Url = None, state_schema: StateSchema = "aimnet", as_json: AsJson = False) -> None:
    """Show each table's last run and open alerts."""
    with _books(url, state_schema) as books:
        from aimnet_airflow.report.health import read_health

        tables = [health.as_data() for health in read_health(books)]
    if as_json:
        typer.echo(json.dumps({"tables": tables}))
    else:
        terminal.show_status(tables, terminal.console())


@app.command()
def models(
    table: Shadow,
    url: Url = None,
    pin: Annotated[int | None, typer.Option(help="Use this version, and train no other.")] = None,
    unpin: Annotated[bool, typer.Option("--unpin", help="Let runs train again.")] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Pin the version before the current one.")] = False,
    state_schema: StateSchema = "aimnet",
) -> None:
    """List a table's model versions, or choose one."""
    with _books(url, state_schema) as books:
        from aimnet_airflow.admin import find_shadow
        from aimnet_airflow.state.models import Models

        versions = Models(books, find_shadow(books, table))
        if (pin is not None) + unpin + rollback > 1:
            raise SettingsError("Give only one of --pin, --unpin and --rollback.")
        if pin is not None:
            versions.make_current(pin, pinned=True)
        if unpin and (current := versions.current()):
            versions.make_current(current.version)
        if rollback:
            versions.roll_back()
        terminal.show_models(versions.entries(), terminal.console())


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where the database and Airflow's files go.")] = Path("aimnet-demo"),
) -> None:
    """Load real tables into SQLite, fill them under Airflow, and show the result."""
    from aimnet_airflow.demo.tour import tour

    _exit(_attempt(lambda: tour(folder.resolve())))


@contextmanager
def _books(url: str | None, state_schema: str) -> Iterator["Books"]:
    from aimnet_airflow.state.books import Books
    from aimnet_airflow.warehouse.connect import connect

    try:
        if not url:
            raise SettingsError("Give --url, or set the environment variable AIMNET_URL.")
        with private(), connect(url) as warehouse:
            yield Books(warehouse, state_schema)
    except AimNetError as error:
        _exit({"error": str(error)})


def _attempt(work: Callable[[], dict[str, Any] | None]) -> dict[str, Any]:
    try:
        return guarded(work) or {}
    except AimNetError as error:
        return (error.summary or {"status": "failed", "alerts": []}) | {"error": str(error)}


def _exit(outcome: dict[str, Any]) -> None:
    if "error" in outcome:
        typer.echo(f"Error: {outcome['error']}", err=True)
        raise typer.Exit(1)
