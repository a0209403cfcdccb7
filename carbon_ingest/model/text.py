"""Arrow values as text, exactly, and with no trip through Python's `datetime`."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def spelled(values: pa.Array, iceberg_type: str = "") -> pa.Array:
    """Dates and times in ISO 8601, decimals in full, bytes in PostgreSQL's hex form."""
    if isinstance(values, pa.ExtensionArray):
        values, iceberg_type = values.storage, "uuid"
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        zone = "UTC" if getattr(kind, "tz", None) else "naive"
        moments = np.datetime_as_string(values.to_numpy(zero_copy_only=False), timezone=zone)  # type: ignore[call-overload]
        text = pa.array(moments, pa.string(), mask=values.is_null().to_numpy(zero_copy_only=False))
        return pc.replace_substring(pc.replace_substring(text, ".000000", ""), "Z", "+00:00")
    if pa.types.is_time(kind):
        return pc.replace_substring(values.cast(pa.string()), ".000000", "")
    if pa.types.is_decimal(kind) and kind.scale > 6:
        # Arrow writes small decimals with an exponent.
        return pa.array([None if each is None else f"{each:f}" for each in values.to_pylist()], pa.string())
    if iceberg_type == "uuid":
        return pa.array([each and str(uuid.UUID(bytes=each)) for each in values.to_pylist()], pa.string())
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.array([None if each is None else f"\\x{each.hex()}" for each in values.to_pylist()], pa.string())
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        return pa.array([None if each is None else str(each) for each in values.to_pylist()], pa.string())
    return values.cast(pa.string())
