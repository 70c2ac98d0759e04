"""A scripted OpenAI-compatible server: three applications, a judge, and ways to break them.

It is scripted so that every tool sees the same replies, and each breakage is the only fault.
"""

import csv
import json
import logging
import re
import sys
from pathlib import Path

from aiohttp import web

TICKETS = Path(__file__).parents[2] / "examples/tickets/tickets.csv"
TEAMS = dict(csv.reader(TICKETS.read_text().splitlines()))
HANDBOOK = list(csv.DictReader((Path(__file__).parent / "data/handbook.csv").open()))
INVENTED_FACT = "Parking is free for members."
state = {"breakage": ""}


def join_message_texts(body, role):
    """Return the text of all messages of `role` in the request `body`, one per line."""
    message_texts = []
    for message in body["messages"]:
        if message["role"] == role:
            content = message.get("content") or ""
            if not isinstance(content, str):
                content = "".join(content_part["text"] for content_part in content)
            message_texts.append(content)
    return "\n".join(message_texts)


def answer_as_router(body):
    """Return the message that names the team for the ticket in `body`."""
    question = join_message_texts(body, "user")
    team = next((team for ticket, team in TEAMS.items() if ticket in question), "billing")
    is_misrouted = state["breakage"] == "a team is never chosen" and team == "technical"
    return {"content": "billing" if is_misrouted else team}


def answer_as_bot(body):
    """Return the message that answers the handbook question in `body`."""
    row = next(row for row in HANDBOOK if row["question"] in join_message_texts(body, "user"))
    if row["answer"] != row["context"]:
        should_guess = state["breakage"] == "it guesses instead of declining"
        return {"content": row["context"] if should_guess else row["answer"]}
    invention = INVENTED_FACT if state["breakage"] == "it invents a fact" else ""
    return {"content": f"{row['answer']} {invention}"}


def answer_as_agent(body):
    """Return the message that tracks or refunds the order named in `body`."""
    question, system_prompt = join_message_texts(body, "user"), join_message_texts(body, "system")
    if not (order_match := re.search(r"order (\d+)", question)):
        return {"content": "You are welcome."}
    name = "refund" if "refund" in question.lower() and "Refund" in system_prompt else "track"
    order_number = (
        order_match[1]
        if state["breakage"] == "an argument has the wrong type"
        else int(order_match[1])
    )
    return {"content": None, "tool_calls": [make_tool_call(name, {"order": order_number})]}


def make_tool_call(name, arguments):
    """Return an OpenAI tool call of `name` with `arguments`."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": "call_1", "type": "function", "function": function}


def answer_as_judge(body):
    """Reject the invented fact, in the reply format that the calling tool asks for."""
    judge_prompt = join_message_texts(body, "system") + join_message_texts(body, "user")
    passes = INVENTED_FACT not in judge_prompt
    if source_and_claim := re.search(r"Source: (.*)\nClaim: (.*)", judge_prompt):
        source_words, claim_words = (
            set(re.findall(r"\w+", sentence.lower())) for sentence in source_and_claim.groups()
        )
        return {"content": "yes" if claim_words <= source_words else "no"}
    if "GRADE" in judge_prompt:
        return {"content": f"GRADE: {'C' if passes else 'I'}"}
    verdict = {"reason": "scripted", "pass": passes, "score": float(passes)}
    if tools := body.get("tools"):
        return {
            "content": None,
            "tool_calls": [make_tool_call(tools[0]["function"]["name"], verdict)],
        }
    return {"content": json.dumps(verdict)}


MODELS = {
    "router": answer_as_router,
    "bot": answer_as_bot,
    "agent": answer_as_agent,
    "judge": answer_as_judge,
}
MODELS["instant"] = lambda _: {"content": "billing"}


async def handle_completion(request):
    """Answer a chat completion with the scripted model that it names."""
    body = await request.json()
    message = {"role": "assistant", **MODELS[body["model"]](body)}
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    completion = {"id": "1", "object": "chat.completion", "created": 0, "model": body["model"]}
    completion["choices"] = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    completion["usage"] = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return web.json_response(completion)


async def set_breakage(request):
    """Activate the breakage that the body of `request` names; an empty body clears it."""
    state["breakage"] = await request.text()
    return web.Response()


if __name__ == "__main__":
    logging.disable()  # a tool that is stopped at the limit leaves broken connections
    app = web.Application()
    app.add_routes(
        [web.post("/v1/chat/completions", handle_completion), web.post("/break", set_breakage)]
    )
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
