"""The namespaces under `flow` that describe the process and its machines."""
