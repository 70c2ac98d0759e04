import csv
from pathlib import Path

from pydantic_ai import Agent
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, LLMJudge

agent = Agent("openai-chat:bot", instructions="Answer from the passage alone.")
judge = LLMJudge("Says nothing beyond the passage.", "openai-chat:judge", include_input=True)
with Path("handbook.csv").open() as file:
    rows = [(f"{r['context']} {r['question']}", r["answer"]) for r in csv.DictReader(file)]
cases = [Case(inputs=text, evaluators=(judge, Contains(answer))) for text, answer in rows]


async def answer(text):
    return (await agent.run(text)).output


report = Dataset(name="bot", cases=cases).evaluate_sync(answer)
assert not report.failures and report.averages().assertions == 1
