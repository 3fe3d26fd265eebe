from aimnet_airflow.cli import app

app(prog_name="aimnet-airflow")
