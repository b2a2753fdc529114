"""Adapters for the backends that come with the suite."""
