# Written by `ubench export`.
task: ubench_referral
metadata:
  version: 1
  card: cards.ubench.referral
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
