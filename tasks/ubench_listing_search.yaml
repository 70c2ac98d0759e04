# Written by `ubench export`.
task: ubench_listing_search
metadata:
  version: 1
  card: cards.ubench.listing_search
  catalog: ../cards
class: !function ubench_tasks.bridges.lm_eval_task.UbenchTask
