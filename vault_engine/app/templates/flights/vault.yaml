warehouse: {type: duckdb, path: warehouse.duckdb}

defaults:
  log_days: 90

batches:
  nightly:
    # Each day opens when it ends in New York. Leave out `end` and it goes on for good.
    calendar: {every: day, start: 2013-01-01, end: 2013-01-14, timezone: America/New_York}
    # A job's group is its folder under jobs/. Inside a stage, the order comes from the tables.
    stages:
      - {name: land, groups: [raw]}
      - {name: model, groups: [dim, fact]}
      - {name: publish, groups: [mart]}

# See how these stand with: qvault forecast
kpis:
  marts_in_time:
    description: Both marts are ready within 15 minutes of the night's first load.
    jobs: [raw/airlines, mart/carrier_daily, mart/airport_hourly]
    # On a calendar that is up to date you would add a time of day: finish_by: "06:00"
    max_duration: 15m
slas:
  morning_reports: {kpis: [marts_in_time]}
business_areas:
  flight_operations: {jobs: [fact/flights, mart/carrier_daily, mart/airport_hourly]}
