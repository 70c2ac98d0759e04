"""Fixtures that start real programs: PostgreSQL, Chromium and `ubench serve`."""

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

UBENCH_EXECUTABLE = str(Path(sys.executable).with_name("ubench"))


def find_program(program_name, *extra_directories):
    """Return the path of `program_name`. If it is missing, skip the test, or fail it in CI."""
    search_path = os.pathsep.join([*map(str, extra_directories), os.environ["PATH"]])
    program_path = shutil.which(program_name, path=search_path)
    if program_path is None:
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test(f"{program_name} is not installed")
    return Path(program_path)


@pytest.fixture(scope="session")
def postgres():
    """Start PostgreSQL on a Unix socket only, and yield the socket's directory."""
    bin_directory = (
        find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin")).resolve().parent
    )
    process_user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
    with TemporaryDirectory(prefix="pg") as socket_directory:
        if process_user:
            shutil.chown(socket_directory, process_user)

        def run_postgres_tool(tool_name, *arguments):
            command = [bin_directory / tool_name, "-D", f"{socket_directory}/data", *arguments]
            subprocess.run(
                command,
                user=process_user,
                cwd=socket_directory,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        run_postgres_tool(
            "initdb", "--username=test", "--auth=trust", "--no-sync", "--encoding=UTF8"
        )
        run_postgres_tool(
            "pg_ctl", "-l", "log", "-o", f"-k {socket_directory} -c listen_addresses=", "start"
        )
        yield socket_directory
        run_postgres_tool("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def store(request, monkeypatch):
    """Select an empty history in SQLite or PostgreSQL, and return the database's kind."""
    if request.param == "postgresql":
        import psycopg

        socket_directory, database_name = (
            request.getfixturevalue("postgres"),
            f"d{uuid.uuid4().hex}",
        )
        with psycopg.connect(
            host=socket_directory, user="test", dbname="postgres", autocommit=True
        ) as admin_connection:
            admin_connection.execute(f"CREATE DATABASE {database_name}")
        monkeypatch.setenv(
            "UBENCH_STORE", f"postgresql://test@/{database_name}?host={socket_directory}"
        )
    return request.param


@pytest.fixture
def start_server():
    """Yield a function that starts `ubench serve` and returns its base URL and token."""
    processes = []

    def start_process(*arguments):
        command = [UBENCH_EXECUTABLE, "serve", "--port=0", *arguments]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        base_url, _, token = processes[-1].stdout.readline().split()[1].partition("/?token=")
        return base_url.rstrip("/"), token

    def stop_processes():
        while processes:
            processes[-1].terminate()
            processes.pop().communicate()

    start_process.stop = stop_processes
    yield start_process
    stop_processes()


@pytest.fixture(scope="module")
def browser():
    """Yield a headless Chromium."""
    from playwright.sync_api import sync_playwright

    chromium_path = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path)
