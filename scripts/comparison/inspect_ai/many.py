import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, csv_dataset
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import exact
from inspect_ai.solver import generate, solver


@solver
def instant():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("instant", "billing")
        return state

    return solve


is_api = sys.argv[1] == "api"
cases = csv_dataset("many.csv", FieldSpec("question", "answer"))
task = Task(cases, solver=generate() if is_api else instant(), scorer=exact())
model = "openai-api/local/instant" if is_api else None
[log] = eval(task, model=model, max_connections=32, log_samples=False, log_realtime=False)
assert log.results.scores[0].metrics["mean"].value == 1
