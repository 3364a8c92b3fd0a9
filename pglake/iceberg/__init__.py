"""The Iceberg format alone: schemas, transforms, manifests, metadata and its updates."""
