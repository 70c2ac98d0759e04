from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, csv_dataset
from inspect_ai.scorer import includes, model_graded_qa
from inspect_ai.solver import generate, prompt_template

cases = csv_dataset("handbook.csv", FieldSpec("question", "answer", metadata=["context"]))
solver = [prompt_template("Answer from the passage alone. {context} {prompt}"), generate()]
scorers = [includes(), model_graded_qa(model="openai-api/local/judge")]
[log] = eval(Task(cases, solver=solver, scorer=scorers), model="openai-api/local/bot")
assert all(score.metrics["accuracy"].value == 1 for score in log.results.scores)
