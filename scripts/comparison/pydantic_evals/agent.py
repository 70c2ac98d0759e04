import json
from pathlib import Path

from openai import OpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected


def calls(question):
    system, tools = Path("agent.txt").read_text(), json.loads(Path("tools.json").read_text())
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    reply = OpenAI().chat.completions.create(model="agent", messages=messages, tools=tools)
    made = [call.function for call in reply.choices[0].message.tool_calls or []]
    return {"tool_calls": [{"name": f.name, "arguments": json.loads(f.arguments)} for f in made]}


rows = map(json.loads, Path("orders.jsonl").read_text().splitlines())
cases = [Case(inputs=row["question"], expected_output=row["answer"]) for row in rows]
report = Dataset(name="agent", cases=cases, evaluators=[EqualsExpected()]).evaluate_sync(calls)
assert not report.failures and report.averages().assertions == 1
