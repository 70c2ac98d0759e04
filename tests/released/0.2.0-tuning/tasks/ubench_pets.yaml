# Written by `ubench export`.
task: ubench_pets
metadata:
  version: 1
  card: cards.ubench.pets
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
