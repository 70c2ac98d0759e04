"""The `ubench serve` command."""

from argparse import Namespace

from ubench_tasks.cli.arguments import Subparsers, add_command, add_options
from ubench_tasks.config import options


def register_commands(commands: Subparsers) -> None:
    """Add the `serve` command to `commands`."""
    parser = add_command(commands, "serve", run_serve_command)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (127.0.0.1)")
    parser.add_argument(
        "--port",
        type=options.build_number_parser(0),
        default=8765,
        help="the port to listen on, or 0 for any free one (8765)",
    )
    parser.add_argument(
        "--no-token", action="store_true", help="disable authentication; only on loopback"
    )
    model_option = options.Option("a model to offer", repeatable=True, default=[])
    add_options(
        parser,
        "models besides those of [tool.ubench]",
        options.TARGET_OPTIONS | {"model": model_option},
    )
    add_options(parser, "the judge", options.JUDGE_OPTIONS)


def run_serve_command(arguments: Namespace) -> None:
    """Serve a web page for looking at runs, starting them, and editing benchmarks."""
    from ubench_tasks.dependencies import require_extra

    require_extra("web", "fastapi", "uvicorn", "python_multipart")
    from ubench_tasks.web.server import run_server

    keywords = options.get_option_values(arguments, options.TARGET_OPTIONS, options.JUDGE_OPTIONS)
    model_names = keywords.pop("model")
    run_server(
        arguments.host, arguments.port, model_names, keywords, requires_token=not arguments.no_token
    )
