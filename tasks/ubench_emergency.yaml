# Written by `ubench export`.
task: ubench_emergency
metadata:
  version: 1
  card: cards.ubench.emergency
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
