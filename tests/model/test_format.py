"""The declared format, against the classes that it stores."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from aimnet_airflow import AimNetImputer
from aimnet_airflow.model.format.container import FORMAT_VERSION
from aimnet_airflow.model.format.layout import RECORDS
from aimnet_airflow.model.format.migrations import MIGRATIONS


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_declares_every_attribute_of_its_class(name):
    cls, fields = RECORDS[name]
    attributes = cls.model_fields if issubclass(cls, BaseModel) else [field.name for field in dataclasses.fields(cls)]
    assert sorted(fields.values()) == sorted(attributes)


def test_every_earlier_version_has_a_migration():
    assert sorted(MIGRATIONS) == list(range(1, FORMAT_VERSION))


def test_integer_labels_stay_integers():
    frame = pd.DataFrame(np.random.default_rng(0).random((100, 2)))
    imputer = AimNetImputer(tolerance={1: "5%"}, nulls={0: "fact"}, config={"steps": 5}).fit(frame)
    loaded = AimNetImputer.from_bytes(imputer.to_bytes())
    assert (loaded.tolerance, loaded.nulls, list(loaded.roles_)) == ({1: "5%"}, {0: "fact"}, [0, 1])
