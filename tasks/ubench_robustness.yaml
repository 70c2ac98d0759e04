# Written by `ubench export`.
task: ubench_robustness
metadata:
  version: 1
  card: cards.ubench.robustness
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
