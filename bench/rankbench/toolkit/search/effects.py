"""Bayesian linear regression of probe values on probe features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]

_NOISE_LEVELS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)  # multipliers of the caller's noise variance
_INTERCEPT_VARIANCE = 100.0  # a wide prior, since only differences between values are informative


@dataclass(frozen=True)
class Prior:
    """Independent normal priors on the feature effects, with means `mean` and standard deviations `spread`."""

    mean: Array
    spread: Array


class Effects:
    """The posterior over feature effects, given a `prior`, feature `rows` and their observed `values`.

    `noise` is the residual variance of each value, in the prior's unit. Rankers differ in score scale and in noise
    level, so both are fitted by maximum likelihood. The attribute `mean` is the posterior mean.
    """

    def __init__(self, prior: Prior, rows: Array, values: Sequence[float], noise: Array) -> None:
        self._prior, self._rows = prior, rows
        self._noise, self._gain = noise, np.zeros(rows.T.shape)
        self.mean = prior.mean
        if len(set(values)) < 2 or not np.std(values):  # the variance of denormal differences underflows to 0
            return
        standardized = (np.array(values) - np.mean(values)) / np.std(values)
        prior_predictions = rows @ prior.mean
        prior_predictions -= prior_predictions.mean()
        weighted = rows * prior.spread**2
        whitening = noise**-0.5
        covariance = (weighted @ rows.T + _INTERCEPT_VARIANCE) * np.outer(whitening, whitening)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        eigenvectors *= whitening[:, None]
        observed, predicted = standardized @ eigenvectors, prior_predictions @ eigenvectors
        _, level, scale = max(_fit_scale(observed, predicted, eigenvalues, level) for level in _NOISE_LEVELS)
        self._noise = level * noise
        self._gain = weighted.T @ ((eigenvectors / (eigenvalues + level)) @ eigenvectors.T)
        self.mean = prior.mean + self._gain @ (scale * standardized - prior_predictions)

    def sample(self, rng: np.random.Generator, sampling_scale: float = 1.0) -> Array:
        """Return a posterior sample for Thompson sampling. `sampling_scale` multiplies its deviation from the mean."""
        effects = self._prior.spread * rng.standard_normal(len(self.mean))
        errors = np.sqrt(self._noise) * rng.standard_normal(len(self._noise))
        sample: Array = self.mean + sampling_scale * (effects - self._gain @ (self._rows @ effects + errors))
        return sample


def _fit_scale(observed: Array, predicted: Array, eigenvalues: Array, level: float) -> tuple[float, float, float]:
    """Return the log posterior of the noise `level` at the best scale, `level` itself, and that scale."""
    variances, degrees_of_freedom = eigenvalues + level, len(observed) - 1  # the intercept uses one degree of freedom
    quadratic, linear = (observed * observed / variances).sum(), (observed * predicted / variances).sum()
    scale = (linear + np.sqrt(linear * linear + 4 * quadratic * degrees_of_freedom)) / (2 * quadratic)
    deviance = ((scale * observed - predicted) ** 2 / variances + np.log(variances)).sum()
    likelihood = degrees_of_freedom * np.log(scale) - deviance / 2
    return likelihood - np.log(level) ** 2 / 2, level, scale
