prompts: ['[{"role": "system", "content": {{system | dump}}}, {"role": "user", "content": {{question | dump}}}]']
providers: [{id: openai:chat:agent, config: {tools: file://tools.json}}]
tests: file://orders.jsonl
defaultTest:
  vars: {system: file://agent.txt}
  assert:
    - type: javascript
      value: |
        const calls = Array.isArray(output) ? output : [];
        const made = calls.map(({function: f}) => ({name: f.name, arguments: JSON.parse(f.arguments)}));
        return JSON.stringify(made) === JSON.stringify(context.vars.answer.tool_calls);
