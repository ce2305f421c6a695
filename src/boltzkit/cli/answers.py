"""Predictions, recommendations and matches as tables."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from boltzkit import io
from boltzkit.cli import reading, writing
from boltzkit.cli.printing import say
from boltzkit.inference.gibbs import row_blocks
from boltzkit.io import roles
from boltzkit.io.recipe import RATINGS

_ROUNDING = 1e-14


def predictions(model: Any, data: io.Data, with_probabilities: bool) -> io.Data:
    if reading.takes(model.predict, "return_std"):
        means, spreads = model.predict(data.values, return_std=True)
        table = pd.DataFrame({"prediction": means, "std": spreads})
    else:
        table = pd.DataFrame({"prediction": model.predict(data.values)})
    is_ratings = data.recipe.purpose == RATINGS
    if with_probabilities:
        chances = model.predict_proba(data.values)
        labels = (
            model.levels_ if is_ratings else getattr(model, "classes_", range(chances.shape[1]))
        )
        names = [f"p({label:g})" if is_ratings else f"p({label})" for label in labels]
        table = table.join(pd.DataFrame(chances, columns=names))
    if is_ratings:
        data = replace(data, passed=pd.concat([data.values, data.passed], axis=1))
    return writing.results_for(data, table)


def _ranked(lists: dict[Any, Any]) -> pd.DataFrame:
    rows = [
        (user, k, item) for user, own in lists.items() for k, item in enumerate(own.tolist(), 1)
    ]
    return pd.DataFrame(rows, columns=["user", "rank", "item"])


def for_users(model: Any, users: list[str] | None, n: int) -> pd.DataFrame:
    known = model.users_.tolist()
    wanted = known if users is None else reading.as_known(users, model.users_).tolist()
    if strangers := sorted(set(wanted) - set(known)):
        say(f"No ratings are known of {roles.listed(strangers)}, who get the average user's list")
    table = _ranked(dict(zip(wanted, model._recommend_many(wanted, n), strict=True)))
    pairs = table[["user", "item"]].astype(object).to_numpy()
    return table.assign(expected=model.predict(pairs)) if len(table) else table


def for_newcomers(model: Any, data: io.Data, n: int) -> pd.DataFrame:
    pairs, stars = reading.labelled(data)
    rated = dict[Any, dict[Any, float]]()
    for (user, item), rating in zip(pairs.to_numpy(object), stars, strict=True):
        rated.setdefault(user, {})[item] = rating
    return _ranked({user: model.recommend_from(own, n) for user, own in rated.items()})


def _described(data: io.Data | None, numbers: Any, name: str) -> pd.DataFrame:
    """Rows by their numbers, from 0, and by what passes through."""
    table = pd.DataFrame({name: numbers})
    if data is None or data.passed is None:
        return table
    return table.join(data.passed.iloc[numbers].reset_index(drop=True).add_prefix(f"{name} "))


def _nearest(
    queries: Any, codes: Any, n: int, radius: float | None, are_bits: bool
) -> tuple[list[Any], list[Any]]:
    """For each query, distances and rows. scikit-learn's search takes a second to import."""
    queries, codes = (torch.from_numpy(np.asarray(part, float)) for part in (queries, codes))
    lengths, distances, found = codes.square().sum(1), list[Any](), list[Any]()
    for block in row_blocks(len(queries), len(codes)):
        own = queries[block]
        gaps = lengths.addmm(own, codes.T, alpha=-2).add_(own.square().sum(1, True))
        if radius is None:
            near = list(gaps.topk(min(n, len(codes)), largest=False).indices)
        else:
            reach = (radius if are_bits else radius**2) + _ROUNDING * float(lengths.max())
            near = [row.nonzero()[:, 0] for row in gaps <= reach]
        # The product rounds, which would leave a row at some distance from itself.
        squares = [(codes[rows] - one).square().sum(1) for one, rows in zip(own, near, strict=True)]
        distances += [(square if are_bits else square.sqrt()).numpy() for square in squares]
        found += [rows.numpy() for rows in near]
    return distances, found


def matches(
    model: Any, queries: io.Data, corpus: io.Data | None, n: int, radius: float | None
) -> pd.DataFrame:
    if corpus is not None:
        asked, codes = (model.transform(data.values) for data in (queries, corpus))
        distances, found = _nearest(asked, codes, n, radius, hasattr(model, "kneighbors"))
    elif radius is None:
        distances, found = model.kneighbors(queries.values, n_neighbors=n)
    else:
        distances, found = model.radius_neighbors(queries.values, radius=int(radius))
    owners = np.arange(len(queries)).repeat([len(own) for own in found])
    gaps, rows = np.concatenate(list(distances)), np.concatenate(list(found)).astype(int)
    order = np.lexsort((rows, gaps, owners))
    parts = _described(queries, owners, "query"), _described(corpus, rows[order], "match")
    return pd.concat(parts, axis=1).assign(distance=gaps[order])
