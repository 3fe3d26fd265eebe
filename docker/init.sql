-- Airflow's metadata is in the default database; the tables to fill get their own.
CREATE DATABASE warehouse;
