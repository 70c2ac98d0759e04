import os


def route(question, messages):
    if os.environ.get("STOP") and "late" in question:
        raise KeyboardInterrupt
    return {"label": "shipping" if "parcel" in question.lower() else "billing"}


def constant(question, messages):
    return {"label": "billing"}


def judge(question):
    return {"reason": "It parses.", "verdict": "no" if "nonsense" in question else "yes"}
