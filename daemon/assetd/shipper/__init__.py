"""AssetShipper: reads lineage past each exporter's offset."""
