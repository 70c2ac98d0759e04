def answer(messages):
    return messages[-2]["content"]
