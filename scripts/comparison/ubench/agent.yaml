system: {file: agent.txt}
tools: {file: tools.json}
data: {test: orders.jsonl}
checks: [tool_calls]
