"""The RBM for collaborative filtering, as a scikit-learn estimator."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from boltzkit.estimators import arguments, rating_fit
from boltzkit.estimators.base import Estimator
from boltzkit.estimators.interpretation import highest_columns
from boltzkit.estimators.rating_coding import (
    RatingCoding,
    or_spare,
    read_pairs,
    read_rated,
    read_stars,
)
from boltzkit.estimators.rating_ids import UNSEEN, Ids, as_column
from boltzkit.evaluation.likelihood import Likelihood, data_stderr
from boltzkit.inference.gibbs import row_blocks
from boltzkit.kernels.ratings import LINEAR, MOST_LEVELS, N_TERMS
from boltzkit.learning import newcomer
from boltzkit.models.ratings import RatingMachine
from boltzkit.storage.model_file import Arrays
from boltzkit.storage.order import Indices
from boltzkit.storage.ratings import Codes

Doubles = NDArray[np.float64]
_SIDES = "users", "items"


def _highest(values: NDArray[Any], n: int) -> Indices:
    """The places of the `n` highest values, from the highest down, and among equals the first."""
    last = max(0, len(values) - max(n, 1))
    places = np.flatnonzero(values >= np.partition(values, last)[last])
    return places[np.argsort(-values[places], kind="stable")[:n]]


@dataclass(repr=False, eq=False, kw_only=True)
class RatingRBM(Estimator):
    """An RBM with a softmax unit for each rating that was given, and none for the others.

    Parameters
    ----------
    by : {"auto", "user", "item"}
        Whether a machine sees one user's ratings, or one item's. Weights belong to the other side.

    The other parameters are those of every model: see `Estimator`. `batch_size` counts users or
    items, as `by` says. Training runs no chains, so `n_chains` and `n_gibbs_steps` have no effect.

    Attributes
    ----------
    by_ : str
    users_, items_ : arrays of the ids that have ratings, in order of first appearance
    levels_ : array of the distinct ratings, from the lowest: the columns of `predict_proba`
    history_ : list of dicts
        The curve: `update`, `seconds`, the held-out `log_likelihood` and its `stderr`.
    n_updates_ : int
    weight_decay_ : float
    """

    n_components: int = field(default=128, kw_only=False)
    by: str = "auto"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.categorical = tags.target_tags.required = True
        return tags

    def _check_own_arguments(self) -> None:
        arguments.check_choice("by", self.by, ("auto", "user", "item"))

    def _arrays(self) -> Arrays:
        lists = {"rated_starts": self._rated_starts, "rated_items": self._rated_items}
        ids = {name: side.to_bytes() for name, side in zip(_SIDES, self._ids, strict=True)}
        return self._learned | lists | ids

    def _set_arrays(self, arrays: Arrays) -> None:
        coding, n_hidden = self._coding, len(arrays["hidden_bias"])
        (n_rows, n_columns), n_levels = coding.shape, len(coding.values)
        shapes = {
            "weights": (n_columns + 1, N_TERMS, n_hidden), "hidden_bias": (n_hidden,),
            "visible_bias": (n_columns + 1, n_levels), "basis": (N_TERMS, n_levels),
            "features": (n_rows + 1, n_hidden),
        }  # fmt: skip
        self._learned = {name: arrays[name] for name in shapes}
        arguments.check_arrays(self._learned, shapes)
        # A file holds ids as JSON, and a fit hands them over as they are.
        users, items = (
            Ids.from_bytes(ids) if ids.dtype == np.uint8 else Ids(ids.tolist())
            for ids in map(arrays.__getitem__, _SIDES)
        )
        self._ids, self.by_, self.levels_ = (users, items), coding.by, np.array(coding.values)
        self.users_, self.items_ = users.array()[: coding.n_users], items.array()[: coding.n_items]
        self._rated_starts, self._rated_items = arrays["rated_starts"], arrays["rated_items"]
        counts = len(self.users_), len(self.items_), len(self._rated_starts) - 1
        if counts != (coding.n_users, coding.n_items, len(users)) or n_levels > MOST_LEVELS:
            raise ValueError("Its ids or levels do not match its arrays.")
        self.n_features_in_ = 2
        if coding.names:
            self.feature_names_in_ = np.array(coding.names, object)

    def _saved_coding(self, saved: dict[str, Any]) -> RatingCoding:
        arguments.check_choice("by", saved["by"], ("user", "item"))
        return RatingCoding(**saved)

    def _facts(self) -> dict[str, Any]:
        return {
            "n_hidden": len(self._learned["hidden_bias"]),
            "by": self.by_,
            "n_users": len(self.users_),
            "n_items": len(self.items_),
            "levels": self.levels_.tolist(),
        }

    def _watched(self) -> Arrays:
        return self._learned

    def _machine(self) -> tuple[RatingMachine, Tensor]:
        """And its rows' features."""

        def make() -> tuple[RatingMachine, Tensor]:
            own = {name: self._tensor(array) for name, array in self._learned.items()}
            features = own.pop("features")
            return RatingMachine(**own), features

        return self._keep("machine", make, is_view=True)

    def fit(
        self,
        pairs: Any,
        stars: Any,
        *,
        X_valid: Any = None,
        y_valid: Any = None,
        groups: Any = None,
        resume: bool = False,
    ) -> Self:
        """Learn from `pairs`, an (n, 2) table of user and item ids, and their ratings.

        NaN is no rating, and of a pair's several ratings the last counts. The held-out ratings are
        `X_valid` and `y_valid`, which never change the model, or else a part of the given ones
        that splits no group in `groups`. With `resume`, the fit goes on from `checkpoint`.
        """
        if (X_valid is None) != (y_valid is None):
            raise ValueError("X_valid and y_valid go together: pass both, or neither.")
        valid = None if X_valid is None else (X_valid, y_valid)
        return self._fit(
            resume, lambda key: rating_fit.prepare(self, pairs, stars, valid, groups, key)
        )

    def _codes(self, pairs: Any) -> tuple[Codes, Codes]:
        users, items = read_pairs(pairs, self._coding.names)
        return self._ids[0].codes(users), self._ids[1].codes(items)

    def _chances(self, users: Codes, items: Codes) -> Doubles:
        machine, features = self._machine()
        return machine.chances(features, *self._coding.places(users, items))

    def predict(self, pairs: Any) -> Doubles:
        """The expected rating of each pair. An unseen user or item stands for the average one."""
        with self._working():
            users, items = self._codes(pairs)
            result = np.empty(len(users))
            for block in row_blocks(len(users), MOST_LEVELS):
                # Unlike a matrix product, this rounds a pair alike whichever come with it.
                chances = self._chances(users[block], items[block])
                result[block] = np.einsum("nk,k->n", chances, self.levels_)
            return result

    def predict_proba(self, pairs: Any) -> Doubles:
        """The probability of each of `levels_` for each pair."""
        with self._working():
            return self._chances(*self._codes(pairs))

    def log_likelihood(self, pairs: Any, stars: Any) -> Likelihood:
        """The mean log of the probability that `predict_proba` gives each rating, in nats.

        That is a rating's probability given the training ratings of its user (or, by item, of its
        item). A pair that was trained on is among those, so score new pairs. NaN is skipped.
        """
        with self._working():
            users, items, stars, _ = read_rated(pairs, stars, self._ids, self._coding.names)
            ratings = self._coding.triples(users, items, stars)
            machine, features = self._machine()
            values = machine.log_likelihoods(features, ratings)
            spread = data_stderr(values, np.ones(len(values)))
            return Likelihood(float(values.mean()), 0.0, "exact", len(values), spread)

    def score(self, pairs: Any, stars: Any) -> float:
        """The value of `log_likelihood`."""
        return self.log_likelihood(pairs, stars).value

    def _best(self, expected: NDArray[Any], rated: Codes, n: int) -> NDArray[Any]:
        expected[rated[rated < len(expected)]] = -np.inf
        order = _highest(expected, n)
        return self.items_[order[expected[order] > -np.inf]]

    def _for_users(self, codes: Codes) -> NDArray[np.float32]:
        """The expected ratings, as (user, item)."""
        (machine, features), levels = self._machine(), self._tensor(self.levels_)
        users = machine.index(or_spare(codes, len(self.users_)))
        if self.by_ == "user":
            return machine.expected(features[users], slice(-1), levels).T.contiguous().cpu().numpy()
        return machine.expected(features[:-1], users, levels).cpu().numpy()

    def _recommend_many(self, users: Iterable[Any], n: int) -> list[NDArray[Any]]:
        arguments.check_count("n", n, 0)
        with self._working():
            codes, found = self._ids[0].codes(as_column(users)), []
            for block in row_blocks(len(codes), 4 * len(self.levels_) * len(self.items_)):
                for code, expected in zip(codes[block], self._for_users(codes[block]), strict=True):
                    first, last = self._rated_starts[code : code + 2] if code >= 0 else (0, 0)
                    found.append(self._best(expected, self._rated_items[first:last], n))
            return found

    def recommend(self, user: Any, n: int = 10) -> NDArray[Any]:
        """Up to `n` items that `user` has not rated, from the highest expected rating down."""
        return self._recommend_many([user], n)[0]

    def _for_newcomer(self, items: Codes, stars: Doubles) -> NDArray[Any]:
        if not len(items):
            return self._for_users(np.array([UNSEEN]))[0]
        (machine, features), levels = self._machine(), self._coding.levels(stars)
        if self.by_ == "user":
            logits = newcomer.new_row_logits(machine, items, levels)
        else:
            precision = max(1, self.weight_decay_ * len(self._rated_items))
            logits = newcomer.new_column_logits(machine, features[:-1], items, levels, precision)
        return softmax(logits, 1) @ self.levels_

    def recommend_from(self, ratings: Mapping[Any, float], n: int = 10) -> NDArray[Any]:
        """As `recommend`, for a new user with these `{item: rating}`. The model does not change.

        Unseen items and NaN are skipped, and a rating counts as the nearest of `levels_`.
        """
        arguments.check_count("n", n, 0)
        with self._working():
            ratings = dict(ratings)
            items = self._ids[1].codes(as_column(ratings))
            stars = read_stars(list(ratings.values()), len(items), "ratings")
            counts = (items >= 0) & (items < len(self.items_)) & ~np.isnan(stars)
            return self._best(self._for_newcomer(items[counts], stars[counts]), items[counts], n)

    def top_features(self, n: int = 10) -> NDArray[Any]:
        """The `n` items that go most with each hidden unit, of the shape (n_components, n).

        By user, they are those whose ratings the unit raises most. By item, they are those that
        turn it on most.
        """
        with self._working():
            arguments.check_count("n", n, 0)
            learned = self._learned
            links = learned["weights"][:, LINEAR] if self.by_ == "user" else learned["features"]
            return self.items_[highest_columns(links[:-1].T, n)]
