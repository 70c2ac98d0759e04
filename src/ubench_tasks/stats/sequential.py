"""An anytime-valid test of whether a finite population has a required number of successes.

The evidence is a likelihood ratio for sampling without replacement: the mean over all totals on one
side of the threshold, against the nearest total on the other. If the true total lies on that other
side, the ratio is a supermartingale, so by Ville's inequality it ever reaches 1/a with a
probability of at most a.
"""

from math import inf


def compute_log_evidence(
    success_count: int, sample_size: int, population_size: int, required_count: int
) -> float:
    """Return the log-evidence that the population has at least `required_count` successes.

    A sample of `sample_size` without replacement out of `population_size` had `success_count`
    successes. The result is the log of its mean likelihood over all sufficient totals, divided by
    that for `required_count - 1`. It is inf if the sample already has enough successes, and -inf if
    too few are possible.
    """
    import numpy as np

    failure_count = sample_size - success_count
    if success_count >= required_count:
        return inf
    if required_count + failure_count > population_size:
        return -inf
    success_totals = np.arange(required_count - 1, population_size - failure_count + 1)
    failure_totals = population_size - success_totals
    log_factorials = np.log(np.arange(population_size + 1).clip(min=1)).cumsum()
    log_likelihoods = (
        log_factorials[success_totals] - log_factorials[success_totals - success_count]
    )
    log_likelihoods += (
        log_factorials[failure_totals] - log_factorials[failure_totals - failure_count]
    )
    alternative_count = population_size - required_count + 1
    log_mean_likelihood = np.logaddexp.reduce(log_likelihoods[1:]) - np.log(alternative_count)
    return float(log_mean_likelihood - log_likelihoods[0])
