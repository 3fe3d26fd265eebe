"""A real Airflow in a folder of its own, driven through its command line."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from servers import free_port, wait_for


class Airflow:
    def __init__(self, home, db, **extra):
        self.home, self.dags, url = home, home / "dags", sa.make_url(db.url)
        self.dags.mkdir(parents=True, exist_ok=True)
        connection = {"conn_type": "sqlite", "host": url.database}
        if db.postgres:
            connection = {"conn_type": "postgres", "host": url.host, "port": url.port, "schema": url.database}
            connection |= {"login": url.username, "password": url.password, "extra": extra}
        self.base_url = f"http://127.0.0.1:{(port := free_port())}"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "AIRFLOW_HOME": str(home),
            "AIRFLOW_CONN_WAREHOUSE": json.dumps(connection),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY": "1",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.base_url}/execution/",
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": self.base_url,
            "AIRFLOW__API_AUTH__JWT_SECRET": "only-for-tests-" * 5,
        }

    def call(self, *arguments, check=True):
        command = [sys.executable, "-m", "airflow", *arguments]
        result = subprocess.run(
            command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=400
        )
        assert not check or result.returncode == 0, result.stdout[-6000:]
        return result

    def query(self, statement):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as connection:
            return connection.execute(statement).fetchall()

    def tasks(self, dag_id):
        """The state and number of tries of each task in the DAG's latest run."""
        latest = f"SELECT run_id FROM dag_run WHERE dag_id = '{dag_id}' ORDER BY id DESC LIMIT 1"
        rows = self.query(
            f"SELECT task_id, state, try_number FROM task_instance WHERE dag_id = '{dag_id}' AND run_id = ({latest})"
        )
        return {task: (state, tries) for task, state, tries in rows}

    def finished(self, dag_id):
        ended = f"SELECT state FROM dag_run WHERE dag_id = '{dag_id}' AND state IN ('success', 'failed')"
        return wait_for(lambda: self.query(ended), 400, f"{dag_id} to finish")[0][0]

    def healthy(self):
        with (
            suppress(OSError),
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"{self.base_url}/api/v2/monitor/health", timeout=5
            ),
        ):
            return True
        return False

    @contextmanager
    def service(self, command):
        with (self.home / f"{command.split()[0]}.log").open("w") as log:
            arguments = [sys.executable, "-m", "airflow", *command.split()]
            process = subprocess.Popen(arguments, env=self.env, stdout=log, stderr=log, start_new_session=True)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @contextmanager
    def running(self, *commands):
        """The API server, and then these services."""
        with ExitStack() as services:
            for command in ("api-server", *commands):
                services.enter_context(self.service(command))
                wait_for(self.healthy, 180, "the API server")
            yield
