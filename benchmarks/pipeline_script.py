"""What a user writes today: read_sql, one XGBoost for each column with gaps, to_sql. Takes a URL and a table."""

import sys

import pandas as pd
import sqlalchemy as sa
from xgboost import XGBRegressor

engine = sa.create_engine(sys.argv[1].replace("postgresql://", "postgresql+psycopg2://"))
frame = pd.read_sql(f"SELECT * FROM {sys.argv[2]}", engine)
features = frame.drop(columns=["id", "changed", "tailnum", "flight", "time_hour"])
features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
for column in features.columns[features.isna().any()]:
    gaps, others = features[column].isna(), features.drop(columns=column)
    model = XGBRegressor(enable_categorical=True).fit(others[~gaps], features.loc[~gaps, column])
    frame.loc[gaps, column] = model.predict(others[gaps]).round()
frame.to_sql("filled_by_script", engine, index=False, if_exists="replace")
