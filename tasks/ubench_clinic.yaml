# Written by `ubench export`.
group: ubench_clinic
task:
- ubench_clinic_answers
- ubench_clinic_tools
aggregate_metric_list: null
metadata:
  version: 1
