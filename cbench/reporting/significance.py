"""Confidence intervals and paired tests over both queries and seeds.

A mean, or a difference of two, has a variance component for the queries and one for each
method's seeds. Each component has its own degrees of freedom (`df`), and so its own t quantile.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from cbench.runtime.arrays import Float64Array, Int64Array

ALPHA = 0.05
# Relative size below which a difference or a variance is rounding error.
RELATIVE_TOLERANCE = 1e-13
# The prior of a seed variance: its degrees of freedom, and its standard deviation as a multiple
# of the other methods'.
PRIOR_DF = 4
PRIOR_DEVIATION_RATIO = 3
# The search for a p-value covers [MIN_P_VALUE, 1], to a relative error of about 1e-7.
MIN_P_VALUE = 1e-100
BISECTION_STEPS = 32


@dataclass(frozen=True)
class VarianceComponent:
    """One source of sampling error. Both arrays have shape (estimates,)."""

    variance: Float64Array
    df: Float64Array

    def compute_margin(self, alpha: float | Float64Array) -> Float64Array:
        """Return t(df, 1 − alpha/2) · √variance."""
        return np.asarray(-stdtrit(self.df, alpha / 2) * np.sqrt(self.variance))

    def select_estimates(self, indices: Int64Array) -> VarianceComponent:
        """Return the component of the estimates at `indices`."""
        return VarianceComponent(self.variance[indices], self.df[indices])


@dataclass(frozen=True)
class Estimates:
    """Means, or differences of means, with shape (estimates,)."""

    value: Float64Array
    query_component: VarianceComponent
    seed_components: Sequence[Sequence[VarianceComponent]]
    """For each method involved, estimates of its component; the smallest margin is used."""

    def compute_margin(self, alpha: float | Float64Array = ALPHA) -> Float64Array:
        """Return the half-width of Banerjee's 1 − `alpha` interval: √Σ t(dfᵢ)² · varianceᵢ.

        This interval is valid for any ratio of the variances. Satterthwaite's approximation is not:
        if two seeds agree by chance, it assigns them the degrees of freedom of the queries.
        """
        margin = self.query_component.compute_margin(alpha)
        for alternatives in self.seed_components:
            seed_margins = [component.compute_margin(alpha) for component in alternatives]
            margin = np.hypot(margin, np.min(seed_margins, axis=0))
        return margin

    def compute_p_values(self) -> Float64Array:
        """Return two-sided p-values against 0: the alpha at which the margin equals |value|."""
        absolute_value = np.abs(self.value)
        with np.errstate(divide="ignore", invalid="ignore"):
            t = np.where(
                absolute_value == 0, 0, absolute_value / np.sqrt(self.query_component.variance)
            )
        query_p_values = np.asarray(2 * stdtr(self.query_component.df, -t))
        has_seed_variance = np.any(
            [alternatives[0].variance > 0 for alternatives in self.seed_components], axis=0
        )
        if not has_seed_variance.any():
            return query_p_values
        # Seed variance only raises the paired t test's p-value. Bisect on a logarithmic scale.
        lower_bound = np.maximum(query_p_values, MIN_P_VALUE)
        upper_bound = np.ones_like(lower_bound)
        for _ in range(BISECTION_STEPS):
            midpoint = np.sqrt(lower_bound * upper_bound)
            is_significant = self.compute_margin(midpoint) < absolute_value
            lower_bound = np.where(is_significant, lower_bound, midpoint)
            upper_bound = np.where(is_significant, midpoint, upper_bound)
        return np.where(has_seed_variance, upper_bound, query_p_values)


class PairedSamples:
    """The values of several methods on the same queries. Queries are paired; seeds are not.

    Args:
        method_values: For each method, an array of shape (seeds, queries), with queries ≥ 2.
    """

    def __init__(self, method_values: Sequence[Float64Array]) -> None:
        query_means = np.array([values.mean(axis=0) for values in method_values])
        query_count = query_means.shape[1]
        self._query_df = query_count - 1
        self._means = query_means.mean(axis=1)
        centred_means = query_means - self._means[:, None]
        self._covariance = centred_means @ centred_means.T / (query_count * self._query_df)

        self._seed_counts = np.array([len(values) for values in method_values])
        self._seed_variance, self._residual_variance = np.transpose(
            [estimate_seed_variances(values) for values in method_values]
        )
        self._seed_component = VarianceComponent(
            self._seed_variance / self._seed_counts, np.maximum(self._seed_counts - 1.0, 1)
        )

    @cached_property
    def _moderated_component(self) -> VarianceComponent:
        variance, df = moderate_variances(
            self._seed_variance, self._seed_counts - 1.0, self._residual_variance
        )
        return VarianceComponent(variance / self._seed_counts, df)

    def _build_query_component(self, variance: Float64Array) -> VarianceComponent:
        return VarianceComponent(variance, np.full_like(variance, self._query_df))

    def estimate_means(self) -> Estimates:
        """Return each method's mean, which does not depend on the other methods."""
        query_component = self._build_query_component(self._covariance.diagonal())
        return Estimates(self._means, query_component, [[self._seed_component]])

    def estimate_differences(
        self, a: Int64Array, b: Int64Array, *, moderated: bool = False
    ) -> Estimates:
        """Estimate mean(a) − mean(b) for pairs of methods.

        Args:
            a: The index of each pair's first method.
            b: The index of each pair's second method.
            moderated: Whether a moderated seed variance replaces the sample variance if it yields
                a smaller margin. Otherwise a pair does not depend on the other methods.

        Returns:
            An estimate for each pair.
        """
        unpaired_variance = self._covariance[a, a] + self._covariance[b, b]
        paired_variance = np.maximum(
            unpaired_variance - 2 * self._covariance[a, b], RELATIVE_TOLERANCE * unpaired_variance
        )
        alternatives = [self._seed_component]
        if moderated:
            alternatives.append(self._moderated_component)
        return Estimates(
            subtract_with_tolerance(self._means[a], self._means[b]),
            self._build_query_component(paired_variance),
            [
                [component.select_estimates(indices) for component in alternatives]
                for indices in (a, b)
            ],
        )

    def compute_adjusted_p_values(self, control_index: int) -> Float64Array:
        """Test every method against one, with a correction for multiple comparisons.

        Args:
            control_index: The method to test against. It may be selected post hoc by its mean.

        Returns:
            A p-value for each method, which is 1 for the control. Each is at least the unadjusted
            p-value of its pair, so moderation can reduce the correction but cannot make a
            difference significant.
        """
        indices = np.flatnonzero(np.arange(len(self._means)) != control_index)
        controls = np.full_like(indices, control_index)
        pairwise_p_values = self.estimate_differences(indices, controls).compute_p_values()
        moderated_estimates = self.estimate_differences(indices, controls, moderated=True)
        adjusted_p_values = adjust_step_down(moderated_estimates.compute_p_values())
        return np.insert(np.maximum(adjusted_p_values, pairwise_p_values), control_index, 1)


def estimate_seed_variances(values: Float64Array) -> tuple[float, float]:
    """Estimate the variance of one seed's mean in two ways, by a two-way analysis of variance.

    Args:
        values: One method's values, (seeds, queries).

    Returns:
        The sample variance of the seeds' means, and the part of it that the seed × query
        residuals explain. Both are 0 for one seed, or for identical seeds.
    """
    seed_count, query_count = values.shape
    if seed_count == 1:
        return 0.0, 0.0
    # Relative to the first seed, identical seeds yield exact zeros.
    offsets = values - values[0]
    seed_means = offsets.mean(axis=1)
    interactions = offsets - seed_means[:, None]
    residual_mean_square = interactions.var(axis=0, ddof=1).sum() / (query_count - 1)
    return seed_means.var(ddof=1), residual_mean_square / query_count


def moderate_variances(
    variance: Float64Array, df: Float64Array, residual_variance: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Moderate seed variances as a moderated t does: s̃² = (d₀s₀² + d·s²) / (d₀ + d).

    The prior s₀ is PRIOR_DEVIATION_RATIO times the pooled standard deviation of the other
    stochastic methods, or times the method's residual standard deviation if that is larger. Where
    s exceeds s₀, the data contradict the prior: s² is retained, and d₀ is multiplied by s₀² / s².

    Args:
        variance: s², the sample variance of each method's seed means.
        df: d, each method's seed count minus 1.
        residual_variance: The part of s² that the seed × query residuals explain.

    Returns:
        s̃², and its degrees of freedom d₀ + d.
    """
    pool_df = np.where(variance > 0, df, 0)
    sum_of_squares = pool_df * variance
    pooled_variance = (sum_of_squares.sum() - sum_of_squares) / np.maximum(
        pool_df.sum() - pool_df, 1
    )
    prior_variance = PRIOR_DEVIATION_RATIO**2 * np.maximum(pooled_variance, residual_variance)
    prior_weight = np.ones_like(variance)
    np.divide(prior_variance, variance, out=prior_weight, where=variance > prior_variance)
    prior_df = PRIOR_DF * prior_weight
    posterior_variance = (prior_df * prior_variance + df * variance) / (prior_df + df)
    return np.maximum(posterior_variance, variance), prior_df + df


def adjust_step_down(p_values: Float64Array) -> Float64Array:
    """Adjust p-values against a control by the sequential elimination of a model confidence set.

    Methods are eliminated in ascending order of p-value. While m remain, the control included,
    the Bonferroni factor is m(m − 1)/2: any of them could have been chosen as the control.

    Args:
        p_values: The unadjusted p-value of each method other than the control.

    Returns:
        The adjusted p-values, in the same order.
    """
    sort_indices = p_values.argsort()
    remaining_counts = np.arange(len(p_values) + 1, 1, -1)
    pair_counts = remaining_counts * (remaining_counts - 1) / 2
    adjusted_p_values = np.empty_like(p_values)
    adjusted_p_values[sort_indices] = np.maximum.accumulate(p_values[sort_indices] * pair_counts)
    return np.minimum(adjusted_p_values, 1)


def subtract_with_tolerance(a: Float64Array, b: Float64Array) -> Float64Array:
    """Return a − b, or 0 where they differ only by rounding error."""
    return np.asarray(np.where(np.isclose(a, b, rtol=RELATIVE_TOLERANCE, atol=0), 0, a - b))
