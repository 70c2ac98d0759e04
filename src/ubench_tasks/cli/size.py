"""`ubench size`."""

from argparse import Namespace
from functools import partial

from ubench_tasks.cli.arguments import Subparsers, add_command
from ubench_tasks.errors import UbenchError


def register_commands(subparsers: Subparsers) -> None:
    """Add `ubench size` to `subparsers`."""
    parser = add_command(subparsers, "size", run_size_command)
    parser.add_argument(
        "--drop", type=float, required=True, help="drop in the pass rate to detect, such as 0.05"
    )
    parser.add_argument("--rate", type=float, default=0.9, help="current pass rate (default: 0.9)")
    parser.add_argument(
        "--power", type=float, default=0.8, help="probability of detecting the drop (default: 0.8)"
    )
    parser.add_argument(
        "--churn",
        type=float,
        default=0.02,
        help="fraction of cases that change in each direction regardless (default: 0.02)",
    )


def _validate_fractions(arguments: Namespace) -> None:
    """Raise `UbenchError` if an argument of `ubench size` is out of range.

    The ranges are 0 < `--drop` <= `--rate` <= 1, 0 < `--power` < 1 and 0 <= `--churn` <= 1.
    """
    if not 0 < arguments.rate <= 1:
        raise UbenchError(f"--rate must be above 0 and at most 1, got {arguments.rate:g}")
    if not 0 < arguments.drop <= arguments.rate:
        raise UbenchError(
            f"--drop must be above 0 and at most --rate ({arguments.rate:g}), "
            f"got {arguments.drop:g}"
        )
    if not 0 < arguments.power < 1:
        raise UbenchError(f"--power must be above 0 and below 1, got {arguments.power:g}")
    if not 0 <= arguments.churn <= 1:
        raise UbenchError(f"--churn must be between 0 and 1, got {arguments.churn:g}")


def run_size_command(arguments: Namespace) -> None:
    """Compute how many cases are needed to detect a drop in a pass rate."""
    from ubench_tasks.dependencies import require_full_install
    from ubench_tasks.stats import paired_tests

    require_full_install("scipy")
    _validate_fractions(arguments)
    pass_rate = arguments.rate
    drop = arguments.drop
    discordance_rate = min(arguments.churn, 1 - pass_rate, pass_rate - drop)
    power_functions = {
        f"against a baseline, if {discordance_rate:.1%} of cases also change each way": partial(
            paired_tests.compute_sign_test_power, drop=drop, churn=discordance_rate
        ),
        "from the rate alone": partial(
            paired_tests.compute_rate_test_power, rate=pass_rate, drop=drop
        ),
    }
    print(
        f"To detect a drop from {pass_rate:.1%} to {pass_rate - drop:.1%}, "
        f"{arguments.power:.0%} of the time:"
    )
    for test_description, compute_power in power_functions.items():
        case_count = paired_tests.find_required_case_count(compute_power, arguments.power)
        count_text = f"{case_count:,}" if case_count else f"over {paired_tests.MAX_CASE_COUNT:,}"
        noun = "case" if case_count == 1 else "cases"
        print(f"  {count_text} independent {noun} {test_description}")
