"""Targets with known outcomes, for tests that fill the history."""

from ubench_tasks import open_target


def make_target(model_name, correct_indices):
    """Return a target that gives the label "a" to question `q<i>` if i is in `correct_indices`."""

    def predict_label(question, messages):
        return {"label": "a" if int(question[1:]) in correct_indices else "b"}

    target = open_target(predict_label)
    target.name = model_name
    return target
