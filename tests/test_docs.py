"""The documented commands and programs work."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from ubench_tasks.cli import build_parser

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = [
    REPOSITORY_ROOT / "README.md",
    *sorted(REPOSITORY_ROOT.glob("docs/*.md")),
    *REPOSITORY_ROOT.glob("examples/*/*.md"),
]
PAGES_WITH_FIRST_EXAMPLE = ["benchmarks", "running", "checks", "gates", "pytest", "history", "data"]
PAGES_WITH_FIRST_EXAMPLE += ["applications", "context-and-tools", "judges", "responses"]
CODE_BLOCK = re.compile(r"(?s)(?:Save\sthis\sas\s`([^`]+)`[^`]*?)?```(\w+)\n(.*?)```")


def read_code_blocks(page_path, expected_language):
    """Return the fenced code blocks of `expected_language` in the file `page_path`."""
    return [
        block_text
        for _, language, block_text in CODE_BLOCK.findall(page_path.read_text())
        if language == expected_language
    ]


def split_commands(block_text):
    """Return the shell commands in `block_text`, with continuation lines joined."""
    return block_text.replace("\\\n", " ").splitlines()


def iter_script_lines(markdown):
    """Yield a shell script of the examples in `markdown` that stops at an unexpected exit code."""
    for file_name, language, block_text in CODE_BLOCK.findall(markdown):
        if language == "console":
            continue
        if file_name or language == "python":
            receiver = f"cat > {file_name}" if file_name else "python -"
            yield f"{receiver} <<'END' || exit 9\n{block_text}END"
            continue
        for command in split_commands(block_text):
            exit_code_pattern = command.partition("# exits with ")[2].replace(" or ", "|") or "0"
            yield f"echo {shlex.quote(f'$ {command}')}\n{command}"
            yield f"case $? in {exit_code_pattern});; *) exit 9; esac"


def run_examples(markdown, project):
    """Run the examples in `markdown` in a copy of examples/tickets, and return their output."""
    shutil.copytree(REPOSITORY_ROOT / "examples/tickets", project, dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as port_probe:
        port = str(port_probe.getsockname()[1])
    template_path = project / "helpdesk.yaml"
    template_path.write_text(template_path.read_text().replace("8123", port))
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (project / "log").open("w+") as log_file:
        process_options = {
            "stdout": log_file,
            "stderr": log_file,
            "env": os.environ | {"PATH": search_path, "PORT": port},
        }
        shell = subprocess.Popen(
            ["sh", "-c", "\n".join(iter_script_lines(markdown))], process_group=0, **process_options
        )
        exit_code = shell.wait()
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    output_text = (project / "log").read_text()
    assert exit_code == 0, output_text
    return output_text


@pytest.mark.parametrize("page", PAGES_WITH_FIRST_EXAMPLE)
@pytest.mark.model
def test_first_example_of_page_runs(page, project):
    introduction = (REPOSITORY_ROOT / f"docs/{page}.md").read_text().partition("\n## ")[0]
    assert "$ ubench " in run_examples(introduction, project)


@pytest.mark.model
def test_readme_console_block_matches_real_output(project):
    first_screen = (REPOSITORY_ROOT / "README.md").read_text().partition("\n## ")[0]
    output_text = run_examples(first_screen.replace("pip install", "echo"), project)
    [documented_output] = read_code_blocks(REPOSITORY_ROOT / "README.md", "console")
    assert " ".join(documented_output.split()) in " ".join(output_text.replace("─", "").split())


def test_command_reference_matches_help():
    generated_reference = subprocess.check_output(
        [sys.executable, REPOSITORY_ROOT / "scripts/reference.py"], text=True
    )
    assert (REPOSITORY_ROOT / "docs/commands.md").read_text() == generated_reference


@pytest.mark.model
def test_tutorial_runs_and_shows_regressions(project):
    output_text = run_examples((REPOSITORY_ROOT / "docs/tutorial.md").read_text(), project)
    regressions_section = (
        output_text.partition("$ ubench compare")[2]
        .partition(" worse (")[2]
        .partition("better (")[0]
    )
    assert regressions_section.count("not 'technical'") >= 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY_ROOT)))
def test_page_commands_parse_and_links_resolve(page):
    for command in (
        line for block_text in read_code_blocks(page, "sh") for line in split_commands(block_text)
    ):
        if command.startswith("ubench "):
            assert build_parser().parse_args(shlex.split(command, comments=True)[1:]).command
    for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / relative_path if relative_path else page
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target_path.read_text())
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]


@pytest.mark.parametrize("page", ["architecture", "running", "lm-eval-and-unitxt"])
@pytest.mark.slow
def test_python_examples_run(page):
    code = "\n".join(read_code_blocks(REPOSITORY_ROOT / f"docs/{page}.md", "python"))
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
