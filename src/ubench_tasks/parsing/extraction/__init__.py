"""Extracts the label, choice or number that a reply gives as its answer.

No function here receives the expected answer. `labels.extract_label_answer` and
`numbers.extract_number_answer` are the entry points, and `selection` has the steps that they share.
"""
