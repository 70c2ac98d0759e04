from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, csv_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate, system_message

cases = csv_dataset("tickets.csv", FieldSpec(input="Ticket", target="Team"))
solver = [system_message("Reply with billing, shipping or technical."), generate()]
[log] = eval(Task(cases, solver=solver, scorer=exact()), model="openai-api/local/router")
assert log.results.scores[0].metrics["mean"].value >= 0.9
