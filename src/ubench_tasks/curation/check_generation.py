"""Generates the code of a check with a model. The code is parsed, and never executed."""

import ast
import re

from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.records import Message, Request
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient

_PROMPT_TEMPLATE = (
    "Write the Python function `def {name}(output):`. `output` is a string. The function returns "
    "True if this holds for it, and False otherwise: {description}\n"
    "Use only the standard library, and no files, network or randomness. "
    "Answer with one block of code."
)
_MODULE_HEADER = (
    "# Drafted by a model. Read every line before you use it.\nfrom ubench_tasks import check\n"
)
_MAX_NEW_TOKENS = 1024
_CODE_BLOCK = re.compile(r"```\w*\n(.*?)```", re.DOTALL)
_RETAINED_STATEMENTS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.Assign)


def draft_check(target: Target, check_name: str, description: str) -> str:
    """Have the model `target` write a Python check, and return the module's source, unexecuted.

    The function `check_name` tests a reply for `description`, and is decorated with `@check`. Only
    imports, functions and assignments are kept. Raise `UbenchError` if the call fails, or if the
    function is absent or truncated.
    """
    prompt = Message("user", _PROMPT_TEMPLATE.format(name=check_name, description=description))
    [reply] = GenerationClient(cache=False).generate_replies(
        target, [Request((prompt,), _MAX_NEW_TOKENS)]
    )
    if reply.error:
        raise UbenchError(f"{target.name} gave no draft: {reply.error}")
    reply_text = strip_reasoning(reply.text)
    code_block = _CODE_BLOCK.search(reply_text)
    try:
        statements = ast.parse(code_block[1] if code_block else reply_text).body
    except SyntaxError, ValueError, RecursionError:
        statements = []
    check_definitions = [
        node for node in statements if isinstance(node, ast.FunctionDef) and node.name == check_name
    ]
    is_truncated = reply.finish_reason == "length" and not code_block
    if not check_definitions or is_truncated:
        message = f"{target.name} wrote no Python function {check_name}; try a stronger model"
        raise UbenchError(message)
    check_definitions[-1].decorator_list = [ast.Name("check")]
    statement_sources = (
        ast.unparse(node) for node in statements if isinstance(node, _RETAINED_STATEMENTS)
    )
    return _MODULE_HEADER + "\n\n" + "\n\n\n".join(statement_sources) + "\n"
