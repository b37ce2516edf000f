"""Posterior predictive distributions for new rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_models.core.costs import parse_cost_matrix
from ppl_models.data.frames import fill_masked, get_row_index, validate_index_alignment
from ppl_models.utils.arrays import Array, Matrix, Vector, compute_draw_quantiles
from ppl_models.utils.display import NotedTableReprMixin
from ppl_models.utils.pickling import CloudpickleMixin

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEFT_CENSORED, UNCENSORED, RIGHT_CENSORED = -1, 0, 1
CENSORING_CODES = {"left": LEFT_CENSORED, "none": UNCENSORED, "right": RIGHT_CENSORED}
CENSORING_LABELS = np.array(["none", "right", "left"])  # indexed by code
CENSORING_CODES |= {False: UNCENSORED, True: RIGHT_CENSORED}  # type: ignore[dict-item]


class Interval(NamedTuple):
    lower: Vector
    upper: Vector


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _BasePrediction(NotedTableReprMixin, CloudpickleMixin):
    rows: pd.Index | None = None  # the index of the rows predicted, if they had one
    notes: tuple[str, ...] = ()  # such as the groups that the model was not fitted on
    _plot_function: Callable[[Any, Any, Any], Figure] | None = None  # supplied by the fit, as plots are a higher layer

    def plot(self, observed: Any = None, ax: Axes | None = None) -> Figure:
        """Plot the prediction with its intervals, along the column that varies or else by row.

        Args:
            observed: the true outcome of each row, to draw over the prediction. It may have missing values.
            ax: the matplotlib axes to draw on, instead of a new figure.
        """
        if self._plot_function is None:
            raise ValueError("This prediction does not belong to a fit. Call `fit.predict`.")
        validate_index_alignment(
            {"X": None if self.rows is None else pd.DataFrame(index=self.rows), "observed": observed}
        )
        return self._plot_function(self, observed, ax)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(_BasePrediction):
    """The posterior predictive distribution of a numeric outcome, one entry per row.

    `sd` includes the noise, and `latent_sd` is the uncertainty of the mean function alone.
    """

    mean: Vector
    sd: Vector
    latent_sd: Vector
    _quantile_function: Callable[[Vector, bool], Matrix]
    _draws_function: Callable[[bool], Matrix]
    _log_density_function: Callable[[Vector], Vector]
    # Takes the outcomes and their censoring codes: -1 for left, 0 for none and 1 for right.
    _censored_log_density_function: Callable[[Vector, np.ndarray], Vector] | None = field(default=None, kw_only=True)

    def interval(self, prob: float = 0.95, *, latent: bool = False) -> Interval:
        """Return the central interval of probability `prob` for a new observation or, if `latent`, its mean."""
        return Interval(*self._quantile_function(compute_interval_quantiles(prob), latent))

    def draws(self, *, latent: bool = False) -> Matrix:
        """Return (draws, rows) of new observations or, if `latent`, of the mean function, jointly over the rows."""
        return self._draws_function(latent)

    def log_density(self, y: Any, censored: Any = None) -> Vector:
        """Return the log predictive density, including the noise, of `y`, which has one value per row.

        For a regression, `censored` may mark rows with "left", "right" or `True` (right). Such a row gets the log
        probability of an outcome of at most, or at least, its value.
        """
        validate_index_alignment({"X": None if self.rows is None else pd.DataFrame(index=self.rows), "y": y})
        values = np.array(fill_masked(y), dtype=float)
        if values.shape not in ((len(self.mean),), (len(self.mean), 1)) or not np.isfinite(values).all():
            raise ValueError(f"`y` must hold one finite number for each of the {len(self.mean):,} rows predicted.")
        if censored is None:
            return self._log_density_function(values.ravel())
        if self._censored_log_density_function is None:
            raise ValueError("This prediction has no cumulative distribution. Leave `censored` out.")
        codes = pd.Series(np.ravel(censored), dtype=object).map(CENSORING_CODES)
        if codes.isna().any() or np.asarray(censored).dtype.kind in "iuf" or len(codes) not in (1, len(values)):
            raise ValueError('`censored` must hold a boolean, or "left", "right" or "none", for each row predicted.')
        return self._censored_log_density_function(values.ravel(), np.broadcast_to(codes.to_numpy(int), len(values)))

    @property
    def table(self) -> pd.DataFrame:
        """`mean`, `sd` and `latent_sd`, indexed by the predicted rows."""
        return pd.DataFrame({"mean": self.mean, "sd": self.sd, "latent_sd": self.latent_sd}, self.rows)


def compute_interval_quantiles(prob: float) -> Vector:
    if not 0 < prob < 1:
        raise ValueError(f"`prob` is {prob!r}. Pass a probability between 0 and 1, such as 0.9.")
    return np.array([(1 - prob) / 2, (1 + prob) / 2])


@dataclass(frozen=True, eq=False, repr=False)
class ClassPrediction(_BasePrediction):
    """`proba` is (rows, classes): the probability of each class or cluster, averaged over the posterior."""

    proba: Matrix
    classes: np.ndarray
    _draws_function: Callable[[], Array]
    _marginal_draws_function: Callable[[], Array] | None = field(default=None, kw_only=True)
    # Yields slices of the rows with their `marginal_draws`, which bounds the memory of `interval`.
    _draw_chunks_function: Callable[[], Iterable[tuple[slice, Array]]] | None = field(default=None, kw_only=True)

    @property
    def labels(self) -> np.ndarray:
        """The most probable class of each row."""
        return self.classes[self.proba.argmax(axis=1)]

    def choose_labels(self, costs: Any) -> np.ndarray:
        """Return each row's class of least expected cost.

        Args:
            costs: `costs[true][decided]`, as a matrix in the order of `classes`, or a dict of dicts keyed by label.
        """
        return self.classes[(self.proba @ parse_cost_matrix(costs, self.classes.tolist())).argmin(axis=1)]

    def interval(self, prob: float = 0.95) -> Interval:
        """Return the central posterior interval of each probability. `lower` and `upper` have the shape of `proba`."""
        quantiles, result = compute_interval_quantiles(prob), np.empty((2, *self.proba.shape))
        is_binary = len(self.classes) == 2
        chunks = self._draw_chunks_function() if self._draw_chunks_function else [(slice(None), self.marginal_draws())]
        for rows, draws in chunks:
            result[:, rows, is_binary:] = compute_draw_quantiles(draws[..., is_binary:], quantiles)
        if is_binary:
            result[..., 0] = 1 - result[::-1, :, 1]
        return Interval(*result)

    def draws(self) -> Array:
        """Return the class probabilities under each posterior draw, as (draws, rows, classes)."""
        return self._draws_function()

    def marginal_draws(self) -> Array:
        """Like `draws`, but valid only marginally for each row, as for a pointwise band. Much cheaper for a GP."""
        return (self._marginal_draws_function or self._draws_function)()

    @property
    def table(self) -> pd.DataFrame:
        """`proba`, with a column for each class, indexed by the predicted rows."""
        return pd.DataFrame(self.proba, self.rows, self.classes)


def attach_row_index[P: (Prediction, ClassPrediction)](prediction: P, data: Any) -> P:
    """Return `prediction` with the row index of `data`, so that its `table` can be joined to `data`."""
    row_index = get_row_index(data)
    row_count = len(prediction.mean if isinstance(prediction, Prediction) else prediction.proba)
    # A Series of a different length is a single row, indexed by column name.
    return (
        prediction
        if row_index is None or len(row_index) != row_count
        else replace(prediction, rows=row_index.copy(deep=True))
    )
