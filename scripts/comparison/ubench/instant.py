def answer(question):
    return "billing"
