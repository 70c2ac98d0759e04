# Written by `ubench export`.
task: ubench_listing_contact
metadata:
  version: 1
  card: cards.ubench.listing_contact
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
