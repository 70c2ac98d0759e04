# Written by `ubench export`.
group: ubench_listings
task:
- ubench_listing_contact
- ubench_listing_search
aggregate_metric_list:
- metric: label
  aggregation: mean
  weight_by_size: true
- metric: placeholders
  aggregation: mean
  weight_by_size: true
- metric: exact
  aggregation: mean
  weight_by_size: true
- metric: format
  aggregation: mean
  weight_by_size: true
metadata:
  version: 1
