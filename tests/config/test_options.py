"""An option is declared once, and reaches every front end from there."""

import pytest

from ubench_tasks.cli import build_parser
from ubench_tasks.config import options
from ubench_tasks.targets import TARGETS, distribute_options


@pytest.mark.parametrize("option_name", sorted(options.TargetOptions.__annotations__))
@pytest.mark.slow
def test_target_option_reaches_the_commands_and_some_targets(option_name):
    option_value = (options.TARGET_OPTIONS[option_name].choices or ["1"])[0]
    flag_name = options.format_flag(option_name)
    for command_name in ("run", "resume", "leaderboard", "serve"):
        arguments = build_parser().parse_args([command_name, flag_name, option_value])
        assert getattr(arguments, option_name)
    options_by_model = distribute_options([f"{kind}:x" for kind in TARGETS], {option_name: 1})
    accepting_count = sum(option_name in target_options for target_options in options_by_model)
    assert 0 < accepting_count < len(options_by_model)


def test_judge_options_are_all_target_options():
    assert list(options.build_role_options("judge")) == list(options.JudgeOptions.__annotations__)
