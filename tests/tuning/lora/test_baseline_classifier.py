"""`ubench tune` compares the tuned model with a classifier on embeddings."""

import pytest

NOUNS_BY_LABEL = {"a": "apple pear plum mango lemon peach", "b": "bus train tram taxi ferry lorry"}


def make_noun_rows(*sentence_templates):
    return [
        {"question": sentence_template.format(noun), "answer": label}
        for label, nouns in NOUNS_BY_LABEL.items()
        for noun in nouns.split()
        for sentence_template in sentence_templates
    ]


@pytest.mark.model
def test_tune_reports_classifier_ahead_of_untrained_model(
    write_trainable_benchmark, run_cli, model_directory
):
    test_rows = make_noun_rows("Tell me all about the {}")
    train_rows = [*make_noun_rows("I saw a {}", "One {}, please"), test_rows[0]]
    write_trainable_benchmark(train_rows, test_rows, repeats=2)
    tune_options = ["--rounds=1", "--no-curve", "--learning-rate=0"]
    tune_command = ["tune", "mine", "--model", model_directory, *tune_options]

    report = run_cli(*tune_command, "--json").json
    [comparison] = report["yardsticks"]
    assert comparison["cases"] == 12
    assert comparison["classifier"] == 1
    assert comparison["tuned"] == report["benchmarks"]["mine"]["metrics"]["label"]["value"]
    assert comparison["ahead"] == "classifier"
    assert report["set_aside"] == {"mine": 1}

    terminal_result = run_cli(*tune_command)
    assert "Against a classifier" in terminal_result.stdout
    assert "Loading weights" not in terminal_result.stderr
