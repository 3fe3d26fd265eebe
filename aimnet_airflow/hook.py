"""Open the warehouse behind an Airflow connection."""

import json

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from aimnet_airflow.errors import SettingsError
from aimnet_airflow.warehouse.base import Warehouse
from aimnet_airflow.warehouse.connect import unsupported
from aimnet_airflow.warehouse.postgres import Postgres
from aimnet_airflow.warehouse.sqlite import Sqlite, opener


def open_warehouse(conn_id: str) -> Warehouse:
    try:
        connection = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise SettingsError(
            f'There is no Airflow connection "{conn_id}". Add it under Admin > Connections, or correct `conn_id`.'
        ) from None
    if connection.conn_type not in ("postgres", "sqlite"):
        raise unsupported(str(connection.conn_type))
    hook = connection.get_hook()
    if connection.conn_type == "sqlite":
        return Sqlite("sqlite", opener(hook.get_uri().removeprefix("sqlite:///").partition("?")[0]))
    from airflow.providers.postgres.hooks import postgres

    # The hook's own engine drops extras such as sslmode, which get_conn honours. We need rows as tuples.
    extras = {name: value for name, value in connection.extra_dejson.items() if name != "cursor"}
    hook.connection.extra = json.dumps({"connect_timeout": 20, "client_encoding": "utf8"} | extras)
    return Postgres(f"postgresql+psycopg{'' if getattr(postgres, 'USE_PSYCOPG3', False) else '2'}", hook.get_conn)
