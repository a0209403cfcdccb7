"""Everything that touches Iceberg or its files."""
