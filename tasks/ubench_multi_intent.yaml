# Written by `ubench export`.
task: ubench_multi_intent
metadata:
  version: 1
  card: cards.ubench.multi_intent
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
