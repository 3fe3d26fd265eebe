"""The imputer, on pandas frames. Nothing here knows Airflow or SQL."""
