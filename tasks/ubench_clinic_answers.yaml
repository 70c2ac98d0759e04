# Written by `ubench export`.
task: ubench_clinic_answers
metadata:
  version: 1
  card: cards.ubench.clinic_answers
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
