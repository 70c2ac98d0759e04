"""Improves a model or a prompt on the training cases, and evaluates it on the test cases.

`driver.run_tuning_job` runs every job. A `strategy.TuningStrategy` supplies the search: `lora` for
`ubench tune`, and `prompts` for `ubench optimize`.
"""
