# Written by `ubench export`.
task: ubench_clinic_tools
metadata:
  version: 1
  card: cards.ubench.clinic_tools
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
