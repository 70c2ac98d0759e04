import csv
import sys
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

if sys.argv[1] == "api":
    from openai import AsyncOpenAI

    client = AsyncOpenAI()


async def answer(question):
    if sys.argv[1] != "api":
        return "billing"
    messages = [{"role": "user", "content": question}]
    reply = await client.chat.completions.create(model="instant", messages=messages)
    return reply.choices[0].message.content


with Path("many.csv").open() as file:
    cases = [Case(inputs=r["question"], expected_output=r["answer"]) for r in csv.DictReader(file)]
dataset = Dataset(name="many", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(answer, max_concurrency=32, progress=False)
assert not report.failures and report.averages().assertions == 1
