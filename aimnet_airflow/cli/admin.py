"""The subcommands that work between runs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aimnet_airflow import terminal
from aimnet_airflow.cli.shared import AsJson, Shadow, StateSchema, Url, open_url, reported
from aimnet_airflow.errors import SettingsError

if TYPE_CHECKING:
    from aimnet_airflow.state.books import Books


@contextmanager
def _books(url: str | None, state_schema: str) -> Iterator["Books"]:
    from aimnet_airflow.state.books import Books

    with reported(), open_url(url) as warehouse:
        yield Books(warehouse, state_schema)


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


def status(url: Url = None, state_schema: StateSchema = "aimnet", as_json: AsJson = False) -> None:
    """Show each table's last run and open alerts."""
    with _books(url, state_schema) as books:
        from aimnet_airflow.report.health import read_health

        tables = [health.as_data() for health in read_health(books)]
    if as_json:
        typer.echo(json.dumps({"tables": tables}))
    else:
        terminal.show_status(tables, terminal.console())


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


def prune(
    url: Url = None,
    keep_models: Annotated[int, typer.Option(help="How many of each table's newest versions stay.")] = 5,
    keep_days: Annotated[float, typer.Option(help="How long a run that nothing refers to stays.")] = 90,
    state_schema: StateSchema = "aimnet",
) -> None:
    """Remove old models, old runs and what dead runs left behind."""
    with _books(url, state_schema) as books:
        from aimnet_airflow.fleet import prune

        removed = prune.prune(books, keep_models, keep_days)
    typer.echo("Removed: " + ", ".join(f"{count} {name}" for name, count in removed.items()) + ".")


def dbt_sources(url: Url = None, state_schema: StateSchema = "aimnet") -> None:
    """Print a dbt sources.yml that declares the shadow tables."""
    with _books(url, state_schema) as books:
        from aimnet_airflow.fleet.dbt import sources_yaml

        typer.echo(sources_yaml(books), nl=False)


def demo(
    folder: Annotated[Path, typer.Option(help="Where the database and Airflow's files go.")] = Path("aimnet-demo"),
) -> None:
    """Load real tables into SQLite, fill them under Airflow, and show the result."""
    from aimnet_airflow.demo.tour import tour

    with reported():
        tour(folder.resolve())
