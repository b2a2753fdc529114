"""The functions on blobs that stand directly under `flow`, or in one of its small namespaces."""
