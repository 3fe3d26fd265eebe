"""Near rows: a weighted vote of the stored rows that most resemble this one, in the ways that matter to the target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from aimnet_airflow.model.arrays import Array
from aimnet_airflow.model.encoding import Encoding
from aimnet_airflow.model.runtime import in_parallel
from aimnet_airflow.model.search import Points, nearest
from aimnet_airflow.model.solvers import minimise, weigh

_VOTERS = 24
_FEATURES = 16
_LESSONS = 1_000
_GRAIN = 0.005  # Places closer than this are as good as equal.
_STRANGE = 2  # Voters e^2 times farther than is usual know nothing about a row.
_IN_HOLE = 0.6  # the novelty of a row whose nearest rows all lack the target
_SCOUTS = 200


@dataclass
class Voters:
    values: Array  # [cells, voters]: codes, or standardised numbers
    shares: Array  # [cells, voters], summing to 1
    remoteness: Array  # [cells]: their mean distance, on a log scale
    blindness: Array  # [cells]: the share of the distance that lies along cells which the row lacks
    novelty: Array  # [cells]: from 0, as near as voters usually are, to 1, where the target was never observed

    @cached_property
    def concentration(self) -> Array:
        """1 where a single voter decides, and 1 / n where n share the vote."""
        return np.square(self.shares).sum(1)


@dataclass
class Metric:
    """What near means for one target."""

    target: int  # among the features
    features: Array  # most telling first
    sizes: Array  # their numbers of categories; 0 for a number
    weights: Array  # in the search
    penalties: Array  # in the vote: [features, the three `differences`]
    reach: float = np.inf  # the remoteness that few stored rows exceed
    holes: bool = False  # whether the target's gaps fill whole regions

    def search(self, stored: Points, queries: Points, own: Array) -> Array:
        """[queries, voters]: stored rows that have the target, other than each query's `own`."""
        having = np.flatnonzero(stored.doubts[self.target] == 0)
        rows = having[nearest(stored.take(self.features, having), queries, self.sizes, self.weights, _VOTERS + 1)]
        return np.where(rows[:, :-1] == own[:, None], rows[:, -1:], rows[:, :-1])

    def vote(self, stored: Points, queries: Points, rows: Array) -> tuple[Array, Array]:
        """These rows' shares of each query's vote, and their remoteness from it."""
        scores, distance = np.zeros((2, *rows.shape), np.float32)
        for i, penalties in enumerate(self.penalties.tolist()):
            differences = self.differences(stored, queries, rows, i)
            for penalty, difference in zip(penalties, differences, strict=True):
                scores -= penalty * difference
            distance += float(self.weights[i]) * differences[0]
        shares = softmax(scores.astype(np.float64), 1)
        return shares, ((shares * distance).sum(1) + 0.04) / (1.01 - self.blindness(queries))

    def depth(self, stored: Points, queries: Points) -> Array:
        """1 where all the nearest stored rows lack the target, and near 0 as soon as several have it."""
        lacking = stored.doubts[self.target] > 0
        everyone = stored.take(self.features, np.arange(len(lacking)))
        share = lacking[nearest(everyone, queries, self.sizes, self.weights, _VOTERS)].mean(1)
        return ((share - lacking.mean()) / (1 - lacking.mean())).clip(0) ** 8

    def blindness(self, queries: Points) -> Array:
        return weigh(queries.doubts.T > 0, self.weights)

    def differences(self, stored: Points, queries: Points, rows: Array, i: int) -> list[Array]:
        """How the queries differ from these rows along one feature, or zero where the query lacks it.

        On a log scale, which prizes an exact match; on a plain scale; and whether the stored cell is a gap.
        """
        has, doubt = queries.doubts[i, :, None] == 0, stored.doubts[self.features[i]].take(rows)
        apart = np.abs(stored.places[self.features[i]].take(rows) - queries.places[i, :, None])
        apart = (np.minimum(apart, 1) * 0.2 if self.sizes[i] else apart + 0.2 * doubt) * has
        return [np.log(1 + apart / _GRAIN), 10 * apart, (has & (doubt > 0)).astype(np.float32)]


@dataclass
class NearRows:
    stored: Points
    values: list[Array]  # for each target, the stored rows' codes or standardised numbers
    metrics: list[Metric | None]  # for each target

    @classmethod
    def fit(cls, stored: Points, z: Array, n_taught: int, encoding: Encoding, attention: Array) -> "NearRows":
        codes = stored.places[: encoding.n_category_targets].astype(np.int32)
        values = [*codes, *z.T[: encoding.n_number_targets].astype(np.float32, order="C")]

        def learn(target: int) -> Metric | None:
            feature, weights = encoding.target_features[target], attention[target]
            features = np.argsort(-weights, kind="stable")[: min(_FEATURES, np.count_nonzero(weights))]
            lessons = np.flatnonzero(stored.doubts[feature, :n_taught] == 0)[:_LESSONS]
            if not len(features) or len(lessons) < 4 * _VOTERS:
                return None
            start = Metric(feature, features, encoding.sizes[features], weights[features], np.empty(0))
            return _learn(start, stored, values[target], lessons)

        return cls(stored, values, in_parallel(learn, range(len(values))))

    def voters(self, target: int, points: Points, rows: Array, own: Array) -> Voters | None:
        """For these `rows` of the points. `own` is the stored row that each one is, or -1; it has no vote."""
        metric = self.metrics[target]
        if metric is None:
            return None
        queries = points.take(metric.features, rows)
        found = metric.search(self.stored, queries, own)
        shares, remoteness = metric.vote(self.stored, queries, found)
        novelty = ((remoteness - metric.reach) / _STRANGE).clip(0, 1)
        if metric.holes:
            # Where rows are dense, a hole's rim is no farther than voters usually are, yet may hold other categories.
            novelty = np.maximum(novelty, _IN_HOLE * metric.depth(self.stored, queries))
        return Voters(self.values[target][found], shares, remoteness, metric.blindness(queries), novelty)


def _learn(start: Metric, stored: Points, values: Array, lessons: Array) -> Metric:
    """From the network's attention to the metric under which other rows best predict the `lessons` rows."""
    queries = stored.take(start.features, lessons)
    rows = start.search(stored, queries, lessons)
    differences = np.array([start.differences(stored, queries, rows, i) for i in range(len(start.features))])
    penalties = _fit_penalties(differences, values[rows], values[lessons, None])
    weights = np.sqrt(start.weights * (penalties[:, :2].sum(1) + 1e-3))
    kept = np.argsort(-weights, kind="stable")[: (weights > 0.05 * weights.max()).sum()]
    features, weights = start.features[kept], weights[kept] / weights[kept].sum()
    metric = Metric(start.target, features, start.sizes[kept], weights, penalties[kept])
    metric.reach = float(np.quantile(metric.vote(stored, stored.take(features, lessons), rows)[1], 0.98))
    metric.holes = values.dtype.kind == "i" and _has_holes(metric, stored)
    return metric


def _has_holes(metric: Metric, stored: Points) -> bool:
    """Whether more gaps lie wholly among other gaps than chance would put there."""
    lacking = stored.doubts[metric.target] > 0
    if lacking.sum() < _VOTERS:
        return False
    scouts = stored.take(metric.features, np.flatnonzero(lacking)[:_SCOUTS])
    return bool((metric.depth(stored, scouts) == 1).mean() > 0.01 + 3 * lacking.mean() ** (_VOTERS - 1))


def _fit_penalties(differences: Array, offered: Array, truth: Array) -> Array:
    flat, categorical = differences.reshape(-1, offered.size), truth.dtype.kind == "i"
    marks = (offered == truth if categorical else offered - truth).astype(np.float32)
    variance = np.square(marks.mean(1)).mean() + 1e-6

    def cost(penalties: Array) -> tuple[float, Array]:
        shares = softmax((-penalties.astype(np.float32) @ flat).reshape(marks.shape), 1)
        mean = np.einsum("cv,cv->c", shares, marks)[:, None]
        if categorical:
            loss, slope = -np.log(mean + 0.02), -1 / (mean + 0.02)
        else:
            loss, slope = 2 * np.log1p(mean**2 / (2 * variance)), 4 * mean / (2 * variance + mean**2)
        return float(loss.sum()), flat @ (shares * slope * (mean - marks)).ravel()

    return minimise(cost, np.full(len(flat), 0.1), 4, len(marks), positive=True).reshape(-1, 3)
