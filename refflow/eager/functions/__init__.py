"""The functions that stand directly under `flow`, by subject."""
