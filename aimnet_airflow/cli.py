"""The `aimnet-airflow` command."""

import json
import logging
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from aimnet_airflow import terminal
from aimnet_airflow.errors import AimNetError, SettingsError
from aimnet_airflow.privacy import guarded
from aimnet_airflow.settings import Settings, read_settings

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Url = Annotated[str | None, typer.Option(envvar="AIMNET_URL", help="postgresql://... or sqlite:////path/to/file.db")]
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
    _exit(summary)


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where the database and Airflow's files go.")] = Path("aimnet-demo"),
) -> None:
    """Load real tables into SQLite, fill them under Airflow, and show the result."""
    from aimnet_airflow.demo.tour import tour

    _exit(_attempt(lambda: tour(folder.resolve())))


def _attempt(work: Callable[[], dict[str, Any] | None]) -> dict[str, Any]:
    try:
        return guarded(work) or {}
    except AimNetError as error:
        return (error.summary or {"status": "failed", "alerts": []}) | {"error": str(error)}


def _exit(outcome: dict[str, Any]) -> None:
    if "error" in outcome:
        typer.echo(f"Error: {outcome['error']}", err=True)
        raise typer.Exit(1)
