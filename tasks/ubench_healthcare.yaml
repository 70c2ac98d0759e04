# Written by `ubench export`.
group: ubench_healthcare
task:
- ubench_emergency
- ubench_multi_intent
- ubench_other
- ubench_referral
- ubench_refill
aggregate_metric_list:
- metric: label
  aggregation: mean
  weight_by_size: true
- metric: format
  aggregation: mean
  weight_by_size: true
metadata:
  version: 1
