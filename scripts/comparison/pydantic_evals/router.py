import csv
from pathlib import Path

from pydantic_ai import Agent
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

agent = Agent("openai-chat:router", instructions="Reply with billing, shipping or technical.")
with Path("tickets.csv").open() as file:
    cases = [Case(inputs=r["Ticket"], expected_output=r["Team"]) for r in csv.DictReader(file)]
dataset = Dataset(name="router", cases=cases, evaluators=[EqualsExpected()])


async def route(ticket):
    return (await agent.run(ticket)).output


report = dataset.evaluate_sync(route)
assert not report.failures and report.averages().assertions >= 0.9
