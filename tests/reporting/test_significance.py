"""Confidence intervals, paired tests and the correction for multiple comparisons."""

import numpy as np
import pytest
from scipy import stats

from cbench.reporting.significance import PairedSamples, adjust_step_down, moderate_variances


def estimate_difference(a, b):
    samples = PairedSamples([np.array(a), np.array(b)])
    return samples.estimate_differences(np.array([0]), np.array([1]))


def compute_p_value(a, b):
    return estimate_difference(a, b).compute_p_values().item()


def simulate_methods(rng, method_count, seed_count, deviation, stochastic_fraction):
    """Yield values with equal expectations. Only the first methods vary by seed."""
    difficulty = rng.beta(2, 5, 100)
    for index in range(method_count):
        values = np.tile(difficulty + rng.normal(0, 0.05, 100), (seed_count, 1))
        if index < stochastic_fraction * method_count:
            values += rng.normal(0, deviation, (seed_count, 1)) + rng.normal(0, 0.05, values.shape)
        yield values


def simulate_unequal_deviations(rng, seed_counts, deviation):
    """Return values with equal expectations. All seed noise of method 0 is three times larger."""
    difficulty = rng.beta(2, 5, 100)
    methods = []
    for index, seed_count in enumerate(seed_counts):
        noise = rng.normal(0, deviation, (seed_count, 1)) + rng.normal(0, 0.05, (seed_count, 100))
        methods.append(difficulty + rng.normal(0, 0.05, 100) + noise * (3 if index == 0 else 1))
    return methods


def find_significantly_worse_rows(methods):
    leader_index = np.argmax([values.mean() for values in methods])
    return PairedSamples(methods).compute_adjusted_p_values(leader_index) < 0.05


def has_significant_pair(methods):
    """Return whether any row differs from any other, whichever of them is the control."""
    samples = PairedSamples(methods)
    a, b = np.triu_indices(len(methods), 1)
    differences = samples.estimate_differences(a, b, moderated=True)
    # For speed: a step-down test rejects nothing unless its first, Bonferroni, step does.
    passes_first_step = np.abs(differences.value) > differences.compute_margin(0.05 / len(a))
    controls = {*a[passes_first_step], *b[passes_first_step]}
    return any(samples.compute_adjusted_p_values(index).min() < 0.05 for index in controls)


@pytest.mark.parametrize("seed_count", [1, 3])
def test_one_seed_or_identical_seeds_match_scipy_paired_t_test(seed_count):
    a, b = np.random.default_rng(0).random((2, 40))
    expected = stats.ttest_rel(a, b)
    estimate = estimate_difference([a] * seed_count, [b])
    assert estimate.compute_p_values().item() == pytest.approx(expected.pvalue, rel=1e-9)
    interval = estimate.value + np.array([-1, 1]) * estimate.compute_margin()
    assert interval == pytest.approx(expected.confidence_interval())
    lower_bound, upper_bound = stats.ttest_1samp(a, 0).confidence_interval()
    means = PairedSamples([np.array([a] * seed_count)]).estimate_means()
    assert means.compute_margin() == pytest.approx((upper_bound - lower_bound) / 2)


def test_seeds_that_shift_all_queries_match_scipy_t_test_of_the_seeds():
    base_values = np.random.default_rng(0).random(40)
    shifts = np.array([[0.1], [0.15], [0.3]])
    expected_p_value = stats.ttest_1samp(shifts.ravel(), 0).pvalue
    assert compute_p_value(base_values + shifts, [base_values]) == pytest.approx(expected_p_value)


def test_margin_and_p_value_follow_banerjee_formula_with_unequal_seed_counts():
    rng = np.random.default_rng(0)
    a = rng.random((2, 40)) + 0.3
    b = rng.random((5, 40))
    components = [a.mean(axis=0) - b.mean(axis=0), a.mean(axis=1), b.mean(axis=1)]

    def compute_expected_margin(alpha):
        return np.linalg.norm(
            [stats.t.isf(alpha / 2, len(x) - 1) * stats.sem(x) for x in components]
        )

    margin = estimate_difference(a, b).compute_margin()
    assert margin == pytest.approx(compute_expected_margin(0.05))
    assert compute_expected_margin(compute_p_value(a, b)) == pytest.approx(a.mean() - b.mean())


def test_equal_values_are_not_significant_and_a_constant_offset_is():
    values = np.random.default_rng(0).random(50)
    assert compute_p_value([values] * 3, [values]) == 1
    assert compute_p_value([values, values + 0.1], [values + 0.05]) == 1
    assert compute_p_value([[0.0, 0.0]], [[0.0, 0.0]]) == 1
    assert compute_p_value([values + 1e-9 * (np.arange(50) == 0)], [values]) > 0.05
    assert compute_p_value([values + 0.1], [values]) < 1e-9


def test_step_down_adjustment_matches_a_worked_example():
    # Five rows yield factors of 10, 6, 3 and 1.
    adjusted_p_values = adjust_step_down(np.array([0.011, 0.001, 0.01, 0.6]))
    assert adjusted_p_values == pytest.approx([0.06, 0.01, 0.06, 0.6])


def test_moderation_matches_a_worked_example():
    variance, df = moderate_variances(np.array([1.0, 36, 0]), np.full(3, 2.0), np.zeros(3))
    # The deterministic third method is not pooled, so the priors are 9 · 36 and 9 · 1.
    assert variance[:2] == pytest.approx([(4 * 324 + 2 * 1) / 6, 36])
    assert df[:2] == pytest.approx([2 + 4, 2 + 4 * 9 / 36])


@pytest.mark.parametrize("method_count", [2, 6])
def test_adjusted_p_value_is_at_least_that_of_the_pair_alone(method_count):
    best_values, *other_methods = simulate_methods(
        np.random.default_rng(0), method_count, 2, 0.02, 1
    )
    adjusted_p_values = PairedSamples(
        [best_values + 0.2, *other_methods]
    ).compute_adjusted_p_values(0)[1:]
    pairwise_p_values = np.array(
        [compute_p_value(best_values + 0.2, values) for values in other_methods]
    )
    assert np.all(adjusted_p_values >= pairwise_p_values * (1 - 1e-6))
    if method_count == 2:
        assert adjusted_p_values == pytest.approx(pairwise_p_values)


@pytest.mark.parametrize("method_count", [5, 10, 20])
@pytest.mark.parametrize(
    ("seed_count", "deviation", "stochastic_fraction"),
    [(1, 0, 0), (3, 0, 1), (2, 0.05, 0.5), (3, 0.05, 0.5), (3, 0.1, 1), (5, 0.02, 0.5)],
)
def test_equal_methods_differ_significantly_on_at_most_5_percent_of_leaderboards(
    method_count, seed_count, deviation, stochastic_fraction
):
    rng = np.random.default_rng(0)
    trial_count = 400
    false_positive_count = 0
    for _ in range(trial_count):
        methods = simulate_methods(rng, method_count, seed_count, deviation, stochastic_fraction)
        false_positive_count += has_significant_pair(list(methods))
    print(f"{false_positive_count / trial_count:.1%}")
    assert false_positive_count <= stats.binom.ppf(0.99, trial_count, 0.05)


@pytest.mark.parametrize("deviation", [0.01, 0.05])
@pytest.mark.parametrize(
    "seed_counts",
    [[count] * size for count in (2, 3, 5) for size in (2, 4, 10)] + [[2, 5, 5], [5, 2, 3]],
    ids=str,
)
def test_false_positive_rate_is_bounded_when_one_row_has_triple_deviation(seed_counts, deviation):
    """All true means are equal, so this bounds the false-positive rate of every row."""
    rng = np.random.default_rng(0)
    trial_count = 200
    false_positive_count = sum(
        has_significant_pair(simulate_unequal_deviations(rng, seed_counts, deviation))
        for _ in range(trial_count)
    )
    assert false_positive_count <= stats.binom.ppf(0.99, trial_count, 0.05)


@pytest.mark.parametrize(
    ("seed_count", "stochastic_fraction", "offset", "min_detection_count"),
    [(1, 0, 0.05, 80), (3, 0.5, 0.1, 90), (5, 1, 0.06, 80)],
)
def test_injected_difference_is_detected(
    seed_count, stochastic_fraction, offset, min_detection_count
):
    rng = np.random.default_rng(0)
    detection_count = 0
    for _ in range(100):
        best_values, *other_methods = simulate_methods(
            rng, 10, seed_count, 0.005, stochastic_fraction
        )
        p_values = PairedSamples([best_values + offset, *other_methods]).compute_adjusted_p_values(
            0
        )
        detection_count += p_values[1:].max() < 0.05
    print(detection_count)
    assert detection_count >= min_detection_count


@pytest.mark.parametrize("deterministic_count", [1, 3, 10])
def test_only_stochastic_row_far_below_the_leader_is_significantly_worse_with_two_seeds(
    deterministic_count,
):
    rng = np.random.default_rng(0)
    significant_count = 0
    for _ in range(50):
        worst_values, *other_methods = simulate_methods(rng, deterministic_count + 1, 2, 0, 0.01)
        significant_count += find_significantly_worse_rows([worst_values - 0.15, *other_methods])[0]
    assert significant_count >= 45


@pytest.mark.parametrize("deviation", [0, 0.03, 0.3])
def test_interval_covers_the_true_mean(deviation):
    rng = np.random.default_rng(0)
    methods = [next(simulate_methods(rng, 1, 3, deviation, 1)) for _ in range(1000)]
    means = PairedSamples(methods).estimate_means()
    covered_count = np.sum(np.abs(means.value - stats.beta.mean(2, 5)) <= means.compute_margin())
    assert covered_count >= stats.binom.ppf(0.01, 1000, 0.95)
