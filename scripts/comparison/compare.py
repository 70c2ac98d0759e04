"""Do three jobs in each tool, break each application, and time 10,000 cases.

PEERS is a directory outside the project, made by `npm install promptfoo`, `python -m venv v` and
`v/bin/pip install inspect-ai pydantic-evals openai`.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
TOOLS = ["ubench", "promptfoo", "inspect_ai", "pydantic_evals"]
PROMPT_EDIT = "the prompt loses a rule"
BREAKAGES = {
    "router": ["a team is never chosen"],
    "bot": ["it invents a fact", "it guesses instead of declining"],
    "agent": ["an argument has the wrong type", PROMPT_EDIT],
}
QUIET_ENVIRONMENT = {"PROMPTFOO_DISABLE_TELEMETRY": "1", "PROMPTFOO_DISABLE_UPDATE": "1"}
QUIET_ENVIRONMENT |= {"PROMPTFOO_DISABLE_REMOTE_GENERATION": "1", "INSPECT_DISPLAY": "none"}


@dataclass(frozen=True)
class ToolResult:
    """One run of a tool. `passed` is None if it timed out."""

    passed: bool | None
    seconds: float
    output_tail: str


def build_command(tool, job, peers_directory, target_kind=""):
    """Return the command that runs `job` in `tool`.

    `target_kind` is "function" or "api" for the job `many`, and empty for the others.
    """
    if tool == "ubench":
        models = {"api": "openai:instant", "function": "python:instant:answer", "": f"openai:{job}"}
        executable = Path(sys.executable).with_name("ubench")
        command = [executable, "run", f"{job}.yaml", f"--model={models[target_kind]}"]
        if job == "bot":
            command.append("--judge=openai:judge")
        if target_kind == "api":
            command.append("--concurrency=32")
        return command
    if tool == "promptfoo":
        executable = peers_directory / "node_modules/.bin/promptfoo"
        command = [executable, "eval", "-c", f"{job}.yaml", "--no-cache"]
        if target_kind:
            command += ["-j", "32", "--no-table", "--no-progress-bar", "--no-write"]
        if target_kind == "api":
            command += ["-r", "openai:chat:instant"]
        return command
    return [peers_directory / "v/bin/python", "-P", f"{job}.py", target_kind]


def run_tool(command, working_directory, server_url, timeout, **extra_environment):
    """Run `command` against the server at `server_url`, for at most `timeout` seconds."""
    environment = os.environ | QUIET_ENVIRONMENT | extra_environment
    environment["PROMPTFOO_CONFIG_DIR"] = str(working_directory / ".promptfoo")
    for provider in ("OPENAI", "LOCAL"):
        environment[f"{provider}_BASE_URL"] = f"{server_url}/v1"
        environment[f"{provider}_API_KEY"] = "none-needed"
    start_time = time.perf_counter()
    try:
        process = subprocess.run(
            command, cwd=working_directory, env=environment, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return ToolResult(None, timeout, "")
    output_tail = (process.stdout + process.stderr).decode()[-1500:]
    return ToolResult(process.returncode == 0, time.perf_counter() - start_time, output_tail)


def run_jobs(tool, working_directory, peers_directory, server_url):
    """Run each job in `tool`, intact and with each of its `BREAKAGES`, and print the outcomes."""
    agent_prompt = (SCRIPT_DIRECTORY / "data/agent.txt").read_text()
    for job, breakages in BREAKAGES.items():
        [job_path] = (SCRIPT_DIRECTORY / tool).glob(f"{job}.*")
        line_count = sum(bool(line.strip()) for line in job_path.read_text().splitlines())
        gate_environment = {"PROMPTFOO_PASS_RATE_THRESHOLD": "90"} if job == "router" else {}
        command = build_command(tool, job, peers_directory)
        for breakage in ["", *breakages]:
            urlopen(f"{server_url}/break", breakage.encode()).close()
            prompt = "Help." if breakage == PROMPT_EDIT else agent_prompt
            (working_directory / "agent.txt").write_text(prompt)
            result = run_tool(command, working_directory, server_url, 120, **gate_environment)
            if breakage:
                print(f"  {breakage}: {'MISSED' if result.passed else 'noticed'}")
            elif result.passed:
                print(f"{tool}, {job}: {line_count} lines, {result.seconds:.1f} s")
            else:
                print(f"{tool}, {job} fails though nothing is broken:\n{result.output_tail}")
                break


def measure_overhead(tool, working_directory, peers_directory, server_url, timeout):
    """Print the time that `tool` takes for 10,000 cases against an instant function and API."""
    rows = (f"Ticket number {number} needs a team.,billing\n" for number in range(10_000))
    (working_directory / "many.csv").write_text("question,answer\n" + "".join(rows))
    for target_kind in ("function", "api"):
        command = build_command(tool, "many", peers_directory, target_kind)
        result = run_tool(command, working_directory, server_url, timeout)
        outcomes = {
            True: f"{result.seconds:.1f} s",
            None: f"over {timeout} s",
            False: f"failed:\n{result.output_tail}",
        }
        print(f"{tool}, 10,000 cases against an instant {target_kind}: {outcomes[result.passed]}")


def compare_tool(tool, options, server_url):
    """Copy the files of `tool` to a temporary directory, and do the work that `options` select."""
    peers_directory = options.peers.resolve()
    with TemporaryDirectory() as directory_name:
        working_directory = Path(directory_name)
        for source_name in ("data", tool):
            shutil.copytree(SCRIPT_DIRECTORY / source_name, working_directory, dirs_exist_ok=True)
        shutil.copy(SCRIPT_DIRECTORY.parents[1] / "examples/tickets/tickets.csv", working_directory)
        if options.only != "many":
            run_jobs(tool, working_directory, peers_directory, server_url)
        if options.only != "jobs":
            measure_overhead(tool, working_directory, peers_directory, server_url, options.limit)


def main():
    """Start the scripted server on loopback, and compare the tools against it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, metavar="PEERS")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--only", choices=["jobs", "many"])
    parser.add_argument("--limit", type=int, default=60, help="seconds for 10,000 cases (60)")
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as port_probe:
        port = port_probe.getsockname()[1]
    server_command = [sys.executable, "-P", SCRIPT_DIRECTORY / "server.py", str(port)]
    with subprocess.Popen(server_command) as server:
        try:
            time.sleep(2)
            for tool in options.tools:
                compare_tool(tool, options, f"http://127.0.0.1:{port}")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
