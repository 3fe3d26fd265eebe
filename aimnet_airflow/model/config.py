"""The network's shape and its training budget."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    width: int = Field(gt=0)  # k, the size of an embedding
    heads: int = Field(gt=0)
    attention: bool = True  # false weighs all context columns alike
    bins: int = Field(ge=0)  # quantile bins of a number's embedding; 0 is the paper's linear, ReLU, linear
    hidden: int = Field(ge=0)  # width of each target's gated layer; 0 is none
    domain_size: int = Field(gt=1)  # D: a column with more values trains on this many candidates a cell
    dropout: float = Field(ge=0, lt=1)  # the share of context cells hidden in training
    copy_gaps: float = Field(ge=0, le=1)  # the share of training rows that get another row's pattern of gaps
    formulas: bool = True
    counts: bool = True
    steps: int = Field(gt=0)
    batch: int = Field(gt=0)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)


PAPER: dict[str, Any] = {
    "width": 64,
    "heads": 1,
    "bins": 0,
    "hidden": 0,
    "domain_size": 50,
    "dropout": 0.15,
    "copy_gaps": 0,
    "formulas": False,
    "counts": False,
    "learning_rate": 0.03,
    "weight_decay": 0.01,
}


def config_for(rows: int, columns: int, overrides: dict[str, Any]) -> Config:
    """Capacity follows the data: a wide network overfits a small table, and a narrow one underfits a large one."""
    large = rows >= 3_000
    batch = 256 if large else 64
    defaults = {
        "width": 64 if columns <= 60 else 32,
        "heads": 8 if large else 4,
        "bins": 32 if large else 4,
        "hidden": 64 if large else 0,
        "domain_size": 256,
        "dropout": 0.15,
        "copy_gaps": 0.25,
        "steps": min(max(8 * rows // batch, 300), 1_000),
        "batch": batch,
        "learning_rate": 0.01 if large else 0.02,
        "weight_decay": 0.01 if large else 0.1,
    }
    return Config.model_validate(defaults | overrides)
