"""`RunConfig` validates the keywords of `run`, and stays in step with its signature."""

import inspect
from dataclasses import MISSING, fields

import numpy
import pytest

from ubench_tasks import UbenchError, open_target, run
from ubench_tasks.config.run_config import GroupedOptions, RunConfig, RunOptions

INVALID_TARGET_KEYWORDS = [
    ({"concurrency": -1}, "concurrency must be an integer of 1 or more, got -1"),
    ({"concurrency": True}, "concurrency must be an integer"),
    ({"concurrency": 1.5}, "concurrency must be an integer"),
    ({"timeout": float("nan")}, "timeout must be a number of 0.001 or more"),
    ({"app_version": 3}, "app_version must be a string, got int"),
    ({"app_source": [1]}, "app_source must be a string or a list of strings"),
    ({"reasoning": "lots"}, "unknown reasoning 'lots'"),
]


@pytest.mark.parametrize(
    ("keywords", "expected_error"),
    [
        *INVALID_TARGET_KEYWORDS,
        ({"limit": "3"}, "limit must be an integer of 1 or more, got '3'"),
        ({"judge_timeout": 0}, "judge_timeout must be a number"),
        ({"cache": "no"}, "cache must be True or False"),
        ({"seed": "1"}, "seed must be an integer"),
        ({"system": ["Be brief."]}, "system must be a string"),
        ({"if_exists": "replace"}, "unknown if_exists 'replace'"),
        ({"progress": True}, "progress must be a function"),
    ],
)
def test_run_rejects_invalid_keyword(write_benchmark, keywords, expected_error):
    write_benchmark()
    with pytest.raises(UbenchError, match=expected_error):
        run("mine", str, **keywords)


@pytest.mark.parametrize(("keywords", "expected_error"), INVALID_TARGET_KEYWORDS)
def test_open_target_rejects_invalid_keyword(keywords, expected_error):
    with pytest.raises(UbenchError, match=expected_error):
        open_target(str, **keywords)


def test_run_accepts_none_paths_and_any_number_type(write_benchmark, project):
    write_benchmark()
    keywords = {"timeout": 30, "limit": numpy.int64(1), "tag": None, "level": ("UNIT",)}
    result = run("mine", str, app_source=[project / "mine.jsonl"], **keywords)["mine"]
    assert result.case_count == 1


def test_run_signature_matches_run_config_and_run_options():
    run_defaults = {
        parameter.name: parameter.default
        for parameter in inspect.signature(run).parameters.values()
        if parameter.default is not parameter.empty
    }
    config_defaults = {
        field.name: field.default for field in fields(RunConfig) if field.default is not MISSING
    }
    forwarded_keywords = RunOptions.__optional_keys__ - GroupedOptions.__optional_keys__
    assert run_defaults == config_defaults
    assert forwarded_keywords == run_defaults.keys() - {"model"}


def test_from_keywords_groups_options_and_round_trips():
    keywords = {"model": "m", "timeout": 5, "dtype": None, "judge_budget": 1, "tag": "a", "seed": 2}
    config = RunConfig.from_keywords(keywords)
    assert config.target_options == {"timeout": 5}
    assert config.judge_options == {"judge_budget": 1}
    assert config.selection == {"tag": "a"}
    assert RunConfig.from_keywords(config.to_keywords()) == config


def test_with_model_drops_target_options_and_keeps_the_judge():
    config = RunConfig(model="first", target_options={"timeout": 5}, judge="judge", quick=True)
    assert config.with_model("second") == RunConfig(model="second", judge="judge", quick=True)


@pytest.mark.parametrize("keyword", sorted(RunOptions.__optional_keys__))
def test_from_keywords_treats_none_as_the_default(keyword):
    assert RunConfig.from_keywords({keyword: None}) == RunConfig()


@pytest.mark.parametrize(
    ("misspelled_keyword", "expected_suggestion"),
    [("cach", "cache"), ("no_record", "record"), ("timout", "timeout"), ("tags", "tag")],
)
def test_run_suggests_the_closest_keyword(misspelled_keyword, expected_suggestion):
    with pytest.raises(UbenchError, match=f"did you mean '{expected_suggestion}'"):
        run("mine", str, **{misspelled_keyword: False})
