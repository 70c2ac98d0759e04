# Written by `ubench export`.
task: ubench_other
metadata:
  version: 1
  card: cards.ubench.other
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
