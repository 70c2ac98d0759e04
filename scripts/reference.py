"""Print docs/commands.md, generated from the help text of each command."""

import argparse

from ubench_tasks.cli import build_parser

INTRODUCTION = """# Command reference

This page is generated from the commands' help, by `python scripts/reference.py > docs/commands.md`.
A value in brackets is the default. Options that several commands share are listed only once.
"""
MIN_SHARED_OPTIONS = 4
"""Smaller option groups are repeated for each command instead of linked."""


def format_option_row(action):
    """Return the Markdown table row for the argparse `action`."""
    if action.nargs == 0:
        value_name = ""
    elif action.choices:
        value_name = ",".join(map(str, action.choices))
    else:
        value_name = action.metavar or action.dest.upper()
    usage = f"{', '.join(action.option_strings)} {value_name}".strip()
    help_text = (action.help or "").replace("|", "\\|")
    return f"| `{usage}` | {help_text} |"


def iter_reference_blocks():
    """Yield the Markdown blocks of the reference: a heading and option tables per command."""
    parser = build_parser()
    [subparsers] = (
        action for action in parser._actions if isinstance(action, argparse._SubParsersAction)
    )
    first_command_by_rows = {}
    yield f"{INTRODUCTION}{parser.epilog}"
    for command_name, command_parser in subparsers.choices.items():
        yield f"## {command_name}\n\n{command_parser.description}"
        group_links = []
        for group in command_parser._action_groups:
            option_rows = tuple(
                format_option_row(action)
                for action in group._group_actions
                if action.dest != "help"
            )
            first_command = command_name
            if len(option_rows) >= MIN_SHARED_OPTIONS:
                first_command = first_command_by_rows.setdefault(option_rows, command_name)
            if first_command != command_name:
                group_links.append(f"{group.title}, as for [{first_command}](#{first_command})")
            elif option_rows:
                yield "\n".join([f"| {group.title} | |", "|---|---|", *option_rows])
        if group_links:
            yield f"It also takes the options on {'; '.join(group_links)}."


if __name__ == "__main__":
    print("\n\n".join(iter_reference_blocks()))
