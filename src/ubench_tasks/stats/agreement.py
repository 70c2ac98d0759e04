"""A judge's agreement with labelled examples, and pass rates corrected for its errors."""

from dataclasses import dataclass
from math import comb
from typing import TYPE_CHECKING, Annotated

from ubench_tasks.json_keys import JsonKey
from ubench_tasks.stats.paired_tests import ALPHA

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

type _Draws = NDArray[float64]

_PROPOSAL_COUNT = 50_000
_POSTERIOR_DRAW_COUNT = 4_000
_JEFFREYS_PRIOR = 0.5
_MIN_PROBABILITY = 1e-9


@dataclass(frozen=True)
class ConfusionCounts:
    """The number of labelled examples for each combination of label and judge verdict."""

    true_passes: Annotated[int, JsonKey("true_passes")]
    false_fails: Annotated[int, JsonKey("false_fails")]
    false_passes: Annotated[int, JsonKey("false_passes")]
    true_fails: Annotated[int, JsonKey("true_fails")]

    @property
    def positive_count(self) -> int:
        """The number of examples that are labelled as passing."""
        return self.true_passes + self.false_fails

    @property
    def negative_count(self) -> int:
        """The number of examples that are labelled as failing."""
        return self.false_passes + self.true_fails

    @property
    def example_count(self) -> int:
        """The number of labelled examples."""
        return self.positive_count + self.negative_count

    @property
    def agreement(self) -> float:
        """The fraction of examples whose verdict matches their label."""
        return (self.true_passes + self.true_fails) / self.example_count

    @property
    def kappa(self) -> float:
        """Cohen's kappa between verdicts and labels."""
        pass_count = self.true_passes + self.false_passes
        fail_count = self.example_count - pass_count
        expected_agreement = (
            self.positive_count * pass_count + self.negative_count * fail_count
        ) / self.example_count**2
        return (self.agreement - expected_agreement) / (1 - expected_agreement)

    @property
    def is_better_than_random(self) -> bool:
        """Whether the judge's verdicts agree with the labels significantly more than by chance.

        It is the one-sided Fisher exact test at the significance level `ALPHA`.
        """
        pass_count = self.true_passes + self.false_passes
        tail_table_count = sum(
            comb(self.positive_count, hit_count) * comb(self.negative_count, pass_count - hit_count)
            for hit_count in range(self.true_passes, min(self.positive_count, pass_count) + 1)
        )
        return tail_table_count / comb(self.example_count, pass_count) < ALPHA

    def correct_rate(self, observed_rate: float, case_count: int) -> tuple[float, float, float]:
        """Return the Rogan-Gladen estimate of the true pass rate, and its 95% interval.

        The judge passed `observed_rate` of `case_count` cases, and these counts give its error
        rates. The result is (estimate, low, high), within [0, 1]. The judge must be better than
        random, and the labelled examples must resemble the benchmark's replies.
        """
        true_positive_rate = self.true_passes / self.positive_count
        false_positive_rate = self.false_passes / self.negative_count
        estimate = (observed_rate - false_positive_rate) / (
            true_positive_rate - false_positive_rate
        )
        estimate = min(max(estimate, 0.0), 1.0)
        true_rates, _, _ = self._sample_posterior(observed_rate, case_count)
        low, high = _compute_credible_interval(true_rates)
        return estimate, min(low, estimate), max(high, estimate)

    def compute_sample_interval(self, observed_rate: float, case_count: int) -> tuple[float, float]:
        """Return a 95% interval for the true pass rate among just these `case_count` cases.

        The judge passed `observed_rate` of them, and these counts give its error rates. The
        interval is a seeded simulation of the judge's errors, and omits the sampling error of the
        cases themselves.
        """
        import numpy as np

        true_rates, hit_rates, false_alarm_rates = self._sample_posterior(observed_rate, case_count)
        judged_rates = true_rates * hit_rates + (1 - true_rates) * false_alarm_rates
        precisions = (true_rates * hit_rates / judged_rates).clip(0, 1)
        omission_rates = (true_rates * (1 - hit_rates) / (1 - judged_rates)).clip(0, 1)
        pass_count = round(observed_rate * case_count)
        rng = np.random.default_rng(0)
        true_pass_counts = rng.binomial(pass_count, precisions)
        false_fail_counts = rng.binomial(case_count - pass_count, omission_rates)
        return _compute_credible_interval((true_pass_counts + false_fail_counts) / case_count)

    def scale_counts(self, factor: int) -> ConfusionCounts:
        """Return the counts for `factor` times as many examples at the same error rates."""
        return ConfusionCounts(
            factor * self.true_passes,
            factor * self.false_fails,
            factor * self.false_passes,
            factor * self.true_fails,
        )

    def _sample_posterior(
        self, observed_rate: float, case_count: int
    ) -> tuple[_Draws, _Draws, _Draws]:
        """Draw the true pass rate and the judge's true and false positive rates.

        All three have Jeffreys' prior. Proposals are resampled by the likelihood that the judge
        passes `observed_rate` of `case_count` cases.
        """
        import numpy as np

        rng = np.random.default_rng(0)

        def propose_rates(success_count: int, failure_count: int) -> _Draws:
            """Return an array of draws from a rate's beta posterior, with Jeffreys' prior."""
            return rng.beta(
                success_count + _JEFFREYS_PRIOR, failure_count + _JEFFREYS_PRIOR, _PROPOSAL_COUNT
            )

        open_interval = (_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        true_rates = propose_rates(0, 0)
        hit_rates = propose_rates(self.true_passes, self.false_fails).clip(*open_interval)
        false_alarm_rates = propose_rates(self.false_passes, self.true_fails).clip(*open_interval)
        judged_rates = true_rates * hit_rates + (1 - true_rates) * false_alarm_rates
        log_likelihoods = case_count * (
            observed_rate * np.log(judged_rates) + (1 - observed_rate) * np.log1p(-judged_rates)
        )
        weights = np.exp(log_likelihoods - log_likelihoods.max())
        indices = rng.choice(_PROPOSAL_COUNT, _POSTERIOR_DRAW_COUNT, p=weights / weights.sum())
        return true_rates[indices], hit_rates[indices], false_alarm_rates[indices]


def _compute_credible_interval(draws: _Draws) -> tuple[float, float]:
    """Return the central 95% of the posterior `draws`."""
    import numpy as np

    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return low, high
