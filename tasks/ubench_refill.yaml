# Written by `ubench export`.
task: ubench_refill
metadata:
  version: 1
  card: cards.ubench.refill
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
