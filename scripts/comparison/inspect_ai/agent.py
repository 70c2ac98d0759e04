from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import ToolDef


@scorer(metrics=[accuracy()])
def same_calls():
    async def score(state, target):
        calls = state.output.message.tool_calls or []
        made = [{"name": call.function, "arguments": call.arguments} for call in calls]
        return Score(value=made == state.metadata["answer"]["tool_calls"])

    return score


async def act(order: int): ...


tools = [ToolDef(act, name, name, {"order": "Its number."}) for name in ("refund", "track")]
cases = json_dataset("orders.jsonl", FieldSpec("question", metadata=["answer"]))
solver = [system_message("agent.txt"), use_tools(tools), generate(tool_calls="none")]
[log] = eval(Task(cases, solver=solver, scorer=same_calls()), model="openai-api/local/agent")
assert log.results.scores[0].metrics["accuracy"].value == 1
