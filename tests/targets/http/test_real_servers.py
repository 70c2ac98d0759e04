"""API models against real servers: `transformers serve` and Ollama."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import pytest
from mock_providers import API_KEY, MockOpenAI
from programs import find_program
from saved_models import REAL_MODEL

from ubench_tasks import run
from ubench_tasks.targets.local.model_files import find_model_files

pytestmark = [pytest.mark.model, pytest.mark.service]

OLLAMA_OPTIONS = {"num_predict": 4, "temperature": 0}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        return probe_socket.getsockname()[1]


@contextmanager
def run_server(command, health_url, environment=None):
    """Run `command` for the duration of the block, which starts once `health_url` responds."""
    with subprocess.Popen(command, env=environment) as server_process:
        try:
            while server_process.poll() is None:
                with suppress(OSError), urlopen(health_url):
                    break
                time.sleep(0.2)
            yield
        finally:
            server_process.terminate()


@pytest.fixture(scope="module")
def transformers_url():
    port = find_free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", REAL_MODEL]
    command += ["--host=127.0.0.1", f"--port={port}", "--dtype=float32", "--device=cpu"]
    with run_server(command, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture(scope="module")
def ollama_host(tmp_path_factory):
    """The address of an Ollama with the model `small`, which it has converted to GGUF."""
    executable = find_program("ollama")
    home_directory = tmp_path_factory.mktemp("ollama")
    host = f"127.0.0.1:{find_free_port()}"
    environment = os.environ | {
        "HOME": str(home_directory),
        "OLLAMA_HOST": host,
        "OLLAMA_NO_CLOUD": "1",
    }
    environment["OLLAMA_MODELS"] = str(home_directory / "models")
    shutil.copytree(
        find_model_files(REAL_MODEL, None, None).model_directory, home_directory / "weights"
    )
    (home_directory / "Modelfile").write_text(
        "FROM ./weights\nPARAMETER num_ctx 1024\nPARAMETER num_thread 1"
    )
    with run_server([executable, "serve"], f"http://{host}", environment):
        subprocess.run(
            [executable, "create", "small"], cwd=home_directory, env=environment, check=True
        )
        yield host


def test_ollama_prompt_longer_than_the_context_is_an_error(
    ollama_host, write_benchmark, monkeypatch
):
    monkeypatch.setenv("OLLAMA_HOST", ollama_host)
    long_text = "word " * 1100
    history = [{"role": "user", "content": long_text}, {"role": "assistant", "content": "Yes."}]
    cases = [{"question": "Hi"}, {"question": long_text}, {"question": "Hi", "history": history}]
    write_benchmark(cases, checks=[{"forbidden": "xyz"}], generation={"max_new_tokens": 3})
    attempts = run("mine", "ollama/small")["mine"].attempts
    short_reply, *overlong_replies = (attempt.reply for attempt in attempts)
    assert short_reply.text
    assert short_reply.finish_reason == "length"
    assert short_reply.completion_tokens == 3
    assert all("longer than Ollama's context" in reply.error for reply in overlong_replies)


def test_run_command_ranks_four_kinds_of_target(
    transformers_url, ollama_host, serve_handler, project, run_cli, monkeypatch
):
    monkeypatch.setenv("HOSTED_KEY", API_KEY)
    hosted_url = serve_handler(MockOpenAI(answer=lambda _: '{"label": "emergency"}').handle_request)
    (project / "pyproject.toml").write_text(f"""
        [tool.ubench.models]
        local = "{REAL_MODEL}"
        llama = {{model = "ollama/small", base_url = "http://{ollama_host}"}}
        served = {{model = "openai:{REAL_MODEL}", base_url = "{transformers_url}"}}
        hosted = {{model = "openai:m", base_url = "{hosted_url}", api_key_env = "HOSTED_KEY"}}
    """)
    model_names = ["local", "llama", "served", "hosted"]
    cli_result = run_cli(
        "run",
        "emergency",
        "--limit=1",
        "--json",
        *(f"--model={model_name}" for model_name in model_names),
    )
    leaderboard_entries = cli_result.json["leaderboard"]["benchmarks"]["emergency"]["standings"]
    assert sorted(entry["model"].split()[0] for entry in leaderboard_entries) == sorted(model_names)
    assert [
        run_report["benchmarks"]["emergency"]["errors"] for run_report in cli_result.json["runs"]
    ] == [0] * 4


def test_served_model_matches_the_local_model(transformers_url):
    served_result = run("emergency", f"openai:{REAL_MODEL}", base_url=transformers_url, limit=2)[
        "emergency"
    ]
    local_result = run("emergency", REAL_MODEL, limit=2)["emergency"]
    assert [attempt.reply.text for attempt in served_result.attempts] == [
        attempt.reply.text for attempt in local_result.attempts
    ]
    assert (
        served_result.attempts[0].reply.prompt_tokens
        == local_result.attempts[0].reply.prompt_tokens
    )


def test_served_judge_gives_a_verdict_or_a_logged_error(
    transformers_url, write_benchmark, monkeypatch
):
    monkeypatch.setattr("ubench_tasks.judges.prompts._MAX_VERDICT_TOKENS", 16)
    monkeypatch.setattr("ubench_tasks.judges.prompts.MAX_RETRIES", 0)
    write_benchmark(
        [{"question": "Send the report.", "answer": "Send the report."}], checks=["meaning"]
    )
    judged_run = run("mine", str, judge=f"openai:{REAL_MODEL}", judge_base_url=transformers_url)
    score = judged_run["mine"].attempts[0].scores["meaning"]
    usage = judged_run.usage[f"openai:{REAL_MODEL}"]
    assert usage.completion_tokens > 0
    assert len(score.log) + 6 == usage.call_count  # including the six sanity checks
    assert not score.is_error or "no readable verdict in 1 try;" in score.reason


@pytest.mark.parametrize(
    ("server", "url_path", "extra_fields"),
    [
        ("transformers", "/chat/completions", {"max_tokens": 4}),
        ("ollama", "/v1/chat/completions", {"max_tokens": 4}),
        ("ollama", "/v1/responses", {"input": "{question}", "max_output_tokens": 4}),
        ("ollama", "/v1/messages", {"max_tokens": 4}),
        ("ollama", "/api/chat", {"options": OLLAMA_OPTIONS}),
        ("ollama", "/api/generate", {"prompt": "{question}", "options": OLLAMA_OPTIONS}),
    ],
)
def test_streamed_reply_equals_the_unstreamed_reply(
    transformers_url, ollama_host, write_benchmark, project, server, url_path, extra_fields
):
    write_benchmark([{"question": "Describe the sea."}], checks=[{"forbidden": "xyz"}])
    base_url = f"http://{ollama_host}" if server == "ollama" else transformers_url
    model = "small" if server == "ollama" else REAL_MODEL
    replies = []
    for is_streamed in (False, True):
        common_fields = {
            "model": model,
            "messages": "{messages}",
            "temperature": 0,
            "stream": is_streamed,
        }
        template = {"request": {"url": base_url + url_path, "body": common_fields | extra_fields}}
        (project / "app.json").write_text(json.dumps(template))
        replies.append(run("mine", "http:app.json")["mine"].attempts[0].reply)
    unstreamed_reply, streamed_reply = replies
    assert streamed_reply.error is None
    assert streamed_reply.text
    assert streamed_reply.text == unstreamed_reply.text
    assert streamed_reply.finish_reason == unstreamed_reply.finish_reason
