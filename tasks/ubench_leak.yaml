# Written by `ubench export`.
task: ubench_leak
metadata:
  version: 1
  card: cards.ubench.leak
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
