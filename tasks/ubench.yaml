# Written by `ubench export`.
group: ubench
task:
- ubench_clinic_tools
- ubench_emergency
- ubench_leak
- ubench_listing_contact
- ubench_listing_search
- ubench_multi_intent
- ubench_other
- ubench_referral
- ubench_refill
- ubench_robustness
aggregate_metric_list: null
metadata:
  version: 1
