"""Seeded simulations of what the intervals, `--quick` and baseline gates promise.

`python scripts/simulate.py [intervals | baselines]` runs one part; the default is both.
"""

import argparse
import json
from contextlib import chdir
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

import ubench_tasks
from ubench_tasks.benchmarks.loader import read_benchmark
from ubench_tasks.gates.early_stopping import SequentialTest, compute_round_size
from ubench_tasks.stats.agreement import ConfusionCounts
from ubench_tasks.stats.f1 import compute_macro_f1
from ubench_tasks.stats.intervals import compute_rate_interval

QUICK_GATE = 0.8


def simulate_rate_coverage(case_count, cluster_size, trial_count):
    """Return the fraction of trials in which the interval contains a true rate of 0.5 to 0.95.

    Cases within one cluster of `cluster_size` have a correlation of 0.5.
    """
    rng = Random(0)
    covered_count = 0
    cluster_ids = [case_index // cluster_size for case_index in range(case_count)]
    for _ in range(trial_count):
        true_rate = rng.uniform(0.5, 0.95)
        cluster_rates = [
            rng.betavariate(true_rate, 1 - true_rate) for _ in range(case_count // cluster_size)
        ]
        outcomes = [rng.random() < cluster_rates[cluster_id] for cluster_id in cluster_ids]
        lower_bound, upper_bound = compute_rate_interval(outcomes, cluster_ids)
        covered_count += lower_bound <= true_rate <= upper_bound
    return covered_count / trial_count


def compute_true_macro_f1(label_weights, recalls):
    """Return the macro-F1 of a classifier that spreads each label's errors evenly over the rest."""
    labels = range(len(recalls))
    confusion_rates = [(1 - recall) / (len(labels) - 1) for recall in recalls]
    f1_sum = 0
    for label in labels:
        true_positives = label_weights[label] * recalls[label]
        false_positives = sum(
            label_weights[true_label] * confusion_rates[true_label]
            for true_label in labels
            if true_label != label
        )
        f1_sum += 2 * true_positives / (label_weights[label] + true_positives + false_positives)
    return f1_sum / len(labels)


def simulate_f1_coverage(case_count, label_count, cluster_size, trial_count):
    """Return the fraction of trials in which macro-F1's interval contains the true value.

    Label frequencies and recalls are uneven, and drawn again for each trial.
    """
    rng = Random(0)
    covered_count = 0
    labels = range(label_count)
    for _ in range(trial_count):
        label_weights = [rng.uniform(1, 6) for _ in labels]
        recalls = [rng.uniform(0.5, 0.99) for _ in labels]
        label_pairs = []
        for true_label in rng.choices(labels, label_weights, k=case_count // cluster_size):
            cluster_recall = rng.betavariate(recalls[true_label], 1 - recalls[true_label])
            wrong_labels = [label for label in labels if label != true_label]
            for _ in range(cluster_size):
                is_correct = rng.random() < cluster_recall
                predicted_label = true_label if is_correct else rng.choice(wrong_labels)
                label_pairs.append((true_label, predicted_label))
        cluster_ids = [case_index // cluster_size for case_index in range(len(label_pairs))]
        _, lower_bound, upper_bound = compute_macro_f1(label_pairs, cluster_ids)
        covered_count += lower_bound <= compute_true_macro_f1(label_weights, recalls) <= upper_bound
    return covered_count / trial_count


def simulate_corrected_gate(case_count, example_count, trial_count):
    """Return the false pass and false fail rates of a gate set exactly at the true rate.

    The judge is calibrated on `example_count` labelled examples, half of them positive.
    """
    rng = Random(0)
    false_pass_count = false_fail_count = 0
    class_size = example_count // 2
    for _ in range(trial_count):
        sensitivity = rng.uniform(0.7, 1)
        false_positive_rate = rng.uniform(0, 0.3)
        correct_count = rng.binomialvariate(case_count, rng.uniform(0.4, 1))
        true_positives = rng.binomialvariate(class_size, sensitivity)
        false_positives = rng.binomialvariate(class_size, false_positive_rate)
        accepted_count = rng.binomialvariate(correct_count, sensitivity)
        accepted_count += rng.binomialvariate(case_count - correct_count, false_positive_rate)
        calibration = ConfusionCounts(
            true_positives,
            class_size - true_positives,
            false_positives,
            class_size - false_positives,
        )
        if not calibration.is_better_than_random:
            continue
        lower_bound, upper_bound = calibration.compute_sample_interval(
            accepted_count / case_count, case_count
        )
        false_pass_count += lower_bound > correct_count / case_count
        false_fail_count += upper_bound < correct_count / case_count
    return false_pass_count / trial_count, false_fail_count / trial_count


def simulate_early_stopping(case_count, passing_count, trial_count):
    """Return the mean number of cases that `--quick` runs, and its rate of wrong verdicts."""
    rng = Random(0)
    required_count = ceil(QUICK_GATE * case_count)
    total_run_count = wrong_verdict_count = 0
    outcomes = [True] * passing_count + [False] * (case_count - passing_count)
    for _ in range(trial_count):
        rng.shuffle(outcomes)
        run_count = forecast_count = 0
        verdict = "inconclusive"
        while verdict == "inconclusive":
            run_count = min(run_count + compute_round_size(run_count, forecast_count), case_count)
            pass_count = sum(outcomes[:run_count])
            tally = SequentialTest(
                pass_count, run_count - pass_count, run_count, case_count, required_count
            )
            verdict = tally.compute_verdict(gate_count=1)
            _, forecast_count = tally.forecast_verdict(gate_count=1)
        total_run_count += run_count
        wrong_verdict_count += (verdict == "pass") != (passing_count >= required_count)
    return total_run_count / trial_count, wrong_verdict_count / trial_count


class RandomApplication(ubench_tasks.Target):
    """Answers the case with index i correctly with `pass_probabilities[i]`."""

    name = "random"

    def __init__(self, pass_probabilities, rng):
        self.pass_probabilities, self.rng, self.call_count = pass_probabilities, rng, 0

    def generate(self, requests):
        self.call_count += len(requests)
        for index, request in enumerate(requests):
            is_correct = self.rng.random() < self.pass_probabilities[int(request.question)]
            yield index, ubench_tasks.Reply("yes" if is_correct else "no")


@dataclass
class RunStatistics:
    """Per run: whether it did not pass, and its target calls beyond one per case."""

    is_red: list[bool] = field(default_factory=list)
    extra_calls: list[int] = field(default_factory=list)

    def __str__(self):
        red_rate, extra_calls = fmean(self.is_red), fmean(self.extra_calls)
        return f"red in {red_rate:.1%} of {len(self.is_red):,} runs, {extra_calls:,.0f} extra calls"


def make_pass_probabilities(case_count, flaky_count, low=0.0, high=1.0):
    """Return stable cases, followed by `flaky_count` spread evenly from `low` to `high`."""
    spread = [low + (high - low) * (index + 0.5) / flaky_count for index in range(flaky_count)]
    return [1.0] * (case_count - flaky_count) + spread


def write_benchmark(case_count):
    """Write and load a benchmark with a baseline gate, in the working directory."""
    cases = ({"id": f"c{i}", "question": str(i), "answer": "yes"} for i in range(case_count))
    Path("cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    path = Path("simulated.ubench.yaml").resolve()
    path.write_text(
        "data: {test: cases.jsonl}\nchecks: [equals]\ngates: {equals: {baseline: baseline.json}}\n"
    )
    return read_benchmark(path)


def simulate_baseline_gate(pass_probabilities, changes, baseline_count, runs_per_baseline=1):
    """Return the `RunStatistics` of writing a baseline, and of a run after each of `changes`.

    All runs go through `ubench_tasks.run`. `changes` maps a name to the new pass probabilities
    of the first cases.
    """
    rng = Random(0)
    statistics = {name: RunStatistics() for name in ("writing", *changes)}

    def run_application(name, probabilities, **options):
        application = RandomApplication(probabilities, rng)
        run = ubench_tasks.run(benchmark, application, record=False, **options)
        statistics[name].is_red.append(not run.passed)
        statistics[name].extra_calls.append(application.call_count - len(probabilities))

    with TemporaryDirectory() as directory, chdir(directory):
        benchmark = write_benchmark(len(pass_probabilities))
        for _ in range(baseline_count):
            Path("baseline.json").unlink(missing_ok=True)
            run_application("writing", pass_probabilities, update_baseline=True)
            for name, changed in changes.items():
                for _ in range(runs_per_baseline if not changed else 1):
                    run_application(name, [*changed, *pass_probabilities[len(changed) :]])
    return statistics


def print_baseline_simulations(baseline_count):
    """Print how often a baseline gate fails, over `baseline_count` baselines per workload."""
    changes = {
        "unchanged": [],
        "three cases lost": [0.0] * 3,
        "one case at 20%": [0.2],
        "25 cases at 60%": [0.6] * 25,
    }
    mixes = {
        "300 cases, a tenth from 0 to 1": make_pass_probabilities(300, 30),
        "300 cases, a third from 0 to 1": make_pass_probabilities(300, 100),
        "300 cases, nine tenths from 0.9 to 0.99": make_pass_probabilities(300, 270, 0.9, 0.99),
        "300 cases, none flaky": make_pass_probabilities(300, 0),
        "30 cases, a tenth from 0 to 1": make_pass_probabilities(30, 3),
        "1,000 cases, a tenth from 0 to 1": make_pass_probabilities(1000, 100),
    }
    for title, pass_probabilities in mixes.items():
        print(title)
        by_change = simulate_baseline_gate(pass_probabilities, changes, baseline_count, 4)
        for name, statistics in by_change.items():
            print(f"  {name}: {statistics}", flush=True)


def print_interval_simulations():
    """Print interval coverage and the error rates of `--quick` and of corrected gates."""
    for case_count in (10, 30, 300):
        independent, clustered = (
            simulate_rate_coverage(case_count, cluster_size, 10_000) for cluster_size in (1, 5)
        )
        print(f"{case_count} cases: covered {independent:.1%}, in clusters of five {clustered:.1%}")
    for case_count, label_count in ((30, 2), (30, 3), (100, 5), (300, 3), (300, 20), (1000, 77)):
        independent, clustered = (
            simulate_f1_coverage(case_count, label_count, cluster_size, 2_000)
            for cluster_size in (1, 5)
        )
        print(
            f"macro-F1, {case_count} cases, {label_count} labels: "
            f"covered {independent:.1%}, in clusters of five {clustered:.1%}"
        )
    for case_count in (300, 1000):
        gate_count = case_count * 8 // 10
        passing_counts = (case_count * 6 // 10, case_count * 95 // 100, gate_count - 1, gate_count)
        for passing_count in passing_counts:
            mean_run_count, error_rate = simulate_early_stopping(case_count, passing_count, 5_000)
            print(
                f"{passing_count} of {case_count} pass: "
                f"{mean_run_count:.0f} cases run, {error_rate:.2%} wrong verdicts"
            )
    for case_count, example_count in [(20, 50), (100, 50), (100, 100), (1000, 100), (1000, 400)]:
        false_pass_rate, false_fail_rate = simulate_corrected_gate(case_count, example_count, 1000)
        print(
            f"{case_count} cases, {example_count} labelled examples: "
            f"{false_pass_rate:.1%} false passes, {false_fail_rate:.1%} false fails"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["intervals", "baselines"])
    parser.add_argument("--baseline-count", type=int, default=250, help="for each mix of cases")
    arguments = parser.parse_args()
    if arguments.part != "baselines":
        print_interval_simulations()
    if arguments.part != "intervals":
        print_baseline_simulations(arguments.baseline_count)
