execution:
  celery:
    broker:
      env: CARBON_BROKER_URL
    backend:
      env: CARBON_BROKER_URL
    config_source:
      # A worker takes one range at a time, so that a dead one holds back no others.
      worker_prefetch_multiplier: 1
