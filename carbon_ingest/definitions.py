"""The Dagster code location. Merge `defs` into your own with `Definitions.merge`."""

from carbon_ingest.door.local import Local
from carbon_ingest.orchestration.location import build_definitions
from carbon_ingest.settings import load_settings

_door = Local(load_settings())

defs = build_definitions(_door.door.planes, _door.run_as)
