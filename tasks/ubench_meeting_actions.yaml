# Written by `ubench export`.
task: ubench_meeting_actions
metadata:
  version: 1
  card: cards.ubench.meeting_actions
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
