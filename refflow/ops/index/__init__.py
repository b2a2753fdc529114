"""Ops that read, write or find elements by their positions."""
