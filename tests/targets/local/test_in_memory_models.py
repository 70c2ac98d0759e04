"""Pipelines and models of transformers that are given as the model."""

import pytest
import torch
from saved_models import make_byte_tokenizer, save_model
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    pipeline,
)

from ubench_tasks import UbenchError, load, open_target, run
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.targets.pool import TargetPool

CASES = [{"question": "Is it Paris?", "answer": "Paris"}]
DEFINITION = {"checks": ["contains"], "gates": {"contains": 1}, "generation": {"max_new_tokens": 6}}


def load_pair(directory):
    """Return the model and the tokenizer that are saved in `directory`."""
    return AutoModelForCausalLM.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)


def build_pipeline(directory, **pipeline_options):
    """Return a text-generation pipeline for the model in `directory`."""
    return pipeline("text-generation", model=str(directory), **pipeline_options)


def build_classifier(task, labels, **pipeline_options):
    """Return a pipeline for `task` with a random BERT model that predicts `labels`."""
    torch.manual_seed(0)
    layer_sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 64}
    config = AutoConfig.for_model(
        "bert",
        vocab_size=257,
        num_hidden_layers=1,
        num_attention_heads=1,
        initializer_range=1.0,
        id2label=dict(enumerate(labels)),
        label2id={label: index for index, label in enumerate(labels)},
        **layer_sizes,
    )
    tokenizer = make_byte_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForSequenceClassification.from_config(config).eval()
    return pipeline(task, model=model, tokenizer=tokenizer, **pipeline_options)


def get_reply(model, **run_options):
    """Run the benchmark `mine` on `model`, and return its first reply."""
    return run("mine", model, **run_options)["mine"].attempts[0].reply


@pytest.fixture(autouse=True)
def benchmark_file(write_benchmark):
    """Write the default benchmark of these tests, and return its path."""
    return write_benchmark(CASES, **DEFINITION)


@pytest.mark.parametrize("build_model", [build_pipeline, load_pair])
def test_model_in_memory_gives_the_reply_of_its_directory(model_directory, build_model):
    assert get_reply(build_model(model_directory)).text == get_reply(model_directory).text


def test_echo_of_the_question_is_not_scored(model_directory):
    assert run("mine", build_pipeline(model_directory)).verdict == "fail"


def test_opened_pair_can_be_run(model_directory):
    assert (
        get_reply(open_target(load_pair(model_directory), reasoning="off")).completion_tokens == 6
    )


def test_run_leaves_modes_weights_and_config_unchanged(model_directory):
    model, tokenizer = load_pair(model_directory)
    model.train()
    model.lm_head.eval()
    training_flags = [module.training for module in model.modules()]
    original_weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    model_config = model.config.to_dict()
    generation_config = model.generation_config.to_dict()
    attention_name = model.config._attn_implementation
    run("mine", (model, tokenizer))
    assert [module.training for module in model.modules()] == training_flags
    assert all(
        torch.equal(original_weights[name], weight) for name, weight in model.state_dict().items()
    )
    assert model.config.to_dict() == model_config
    assert model.generation_config.to_dict() == generation_config
    assert model.config._attn_implementation == attention_name
    model(torch.tensor([[1, 2]])).logits.sum().backward()
    assert model.lm_head.weight.grad is not None


def test_changed_weights_give_a_new_reply(model_directory, tmp_path):
    model, tokenizer = load_pair(model_directory)
    target = open_target((model, tokenizer))
    first_reply = get_reply(target)
    replacement_directory = save_model(tmp_path / "other", seed=1)
    model.load_state_dict(load_pair(replacement_directory)[0].state_dict())
    changed_text = get_reply(target).text
    assert changed_text == get_reply(replacement_directory).text
    assert changed_text != first_reply.text


@pytest.mark.parametrize("build_model", [build_pipeline, load_pair])
def test_judge_of_same_architecture_is_a_separate_target(
    model_directory, tmp_path, project, build_model
):
    target_pool = TargetPool(
        RunConfig(
            model=build_model(model_directory),
            judge=build_model(save_model(tmp_path / "judge", seed=1)),
        )
    )
    assert target_pool.get_judge("", project) is not target_pool.get_target("unit", project)
    assert target_pool.get_judge("", project) is target_pool.get_judge("", project)


def test_pair_as_judge_scores_like_its_directory(model_directory, write_benchmark):
    write_benchmark(CASES, checks=["meaning"])
    in_memory, from_disk = (
        run("mine", lambda question: "Rome", judge=judge)["mine"].attempts[0].scores["meaning"]
        for judge in (load_pair(model_directory), str(model_directory))
    )
    assert in_memory.value is not None
    assert in_memory.value == from_disk.value


@pytest.mark.parametrize("name", ["pipe", "pair"])
def test_command_runs_an_object_of_a_module(model_directory, project, run_cli, name):
    (project / "app.py").write_text(
        "from transformers import pipeline\n"
        f"pipe = pipeline('text-generation', model={str(model_directory)!r})\n"
        "pair = pipe.model, pipe.tokenizer\n"
    )
    cli_result = run_cli("run", "mine", "--model", f"python:app:{name}", "--reasoning", "off")
    assert cli_result.exit_code == 1
    assert f"python:app:{name}" in cli_result.stdout


def test_pytest_fixture_runs_a_pair(model_directory, pytester, benchmark_file):
    pytester.makepyfile(
        "from transformers import pipeline\n"
        "def test_model(ubench):\n"
        f"    pipe = pipeline('text-generation', model={str(model_directory)!r})\n"
        f"    ubench({str(benchmark_file)!r}, (pipe.model, pipe.tokenizer))\n"
    )
    pytest_result = pytester.runpytest_inprocess()
    pytest_result.assert_outcomes(failed=1)
    pytest_result.stdout.fnmatch_lines(["*contains*"])


def test_ignored_options_of_a_pipeline_are_named(model_directory):
    [note] = run("mine", build_pipeline(model_directory, do_sample=True, top_k=5))["mine"].notes
    assert "without the pipeline's own do_sample, top_k" in note


def test_pipeline_without_options_gets_no_note(model_directory):
    assert not run("mine", build_pipeline(model_directory))["mine"].notes


def test_option_of_a_saved_model_is_rejected(model_directory):
    with pytest.raises(UbenchError, match="--dtype does not apply to the model memory:"):
        open_target(load_pair(model_directory), dtype="float16")


@pytest.mark.parametrize("check", ["label", "equals"])
def test_text_classification_pipeline_is_compared_with_a_plain_answer(write_benchmark, check):
    classifier = build_classifier("text-classification", ["a", "b"])
    cases = [{"question": "Why?", "answer": classifier("Why?")[0]["label"]}]
    write_benchmark(cases, checks=[check], gates={check: 1})
    assert run("mine", classifier).verdict == "pass"


def test_text_classification_pipeline_gives_its_label(write_benchmark):
    classifier = build_classifier("text-classification", ["a", "b"])
    labels = [classifier(f"q{index}")[0]["label"] for index in range(4)]
    write_benchmark(labels, gates={"label": 1})
    assert run("mine", classifier).verdict == "pass"


def test_zero_shot_pipeline_gives_its_label(write_benchmark):
    pipeline_options = {"candidate_labels": ["a", "b"]}
    classifier = build_classifier(
        "zero-shot-classification", ["other", "entailment"], **pipeline_options
    )
    write_benchmark(
        [classifier(f"q{index}")["labels"][0] for index in range(4)], gates={"label": 1}
    )
    assert run("mine", classifier).verdict == "pass"


def test_classifier_reports_probabilities_without_dropout(write_benchmark):
    classifier = build_classifier("text-classification", ["a", "b"])
    expected = {row["label"]: row["score"] for row in classifier("q0", top_k=None)}
    write_benchmark(checks=["label", "margin"])
    classifier.model.train()
    assert get_reply(classifier).label_probabilities == pytest.approx(expected, abs=1e-6)
    assert classifier.model.training


@pytest.mark.parametrize(
    ("task", "options"),
    [("text-classification", {}), ("zero-shot-classification", {"candidate_labels": ["a", "b"]})],
)
def test_question_that_does_not_fit_a_classifier_is_an_error(write_benchmark, task, options):
    write_benchmark([{"question": "long " * 20, "answer": "a"}])
    classifier = build_classifier(task, ["other", "entailment"], **options)
    assert get_reply(classifier).error.endswith("tokens; the model takes 64")


@pytest.mark.parametrize(
    ("build_model", "expected"),
    [
        (lambda model, tokenizer: model, "LlamaForCausalLM is a model without its tokenizer"),
        (lambda model, tokenizer: tokenizer, "is a tokenizer without its model"),
        (lambda model, tokenizer: (model, None), r"got \(LlamaForCausalLM, NoneType\)"),
        (lambda model, tokenizer: (model.model, tokenizer), "LlamaModel cannot generate text"),
        (
            lambda model, tokenizer: pipeline("feature-extraction", model, tokenizer=tokenizer),
            "FeatureExtractionPipeline is not transformers' own text-generation",
        ),
        (
            lambda *_: build_classifier("zero-shot-classification", ["other", "entailment"]),
            "pass candidate_labels",
        ),
    ],
)
def test_object_that_cannot_answer_is_rejected(model_directory, build_model, expected):
    with pytest.raises(UbenchError, match=expected):
        run(load("mine"), build_model(*load_pair(model_directory)))
