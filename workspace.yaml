load_from:
  - python_module:
      module_name: carbon_ingest.definitions
      location_name: carbon
