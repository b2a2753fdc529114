"""Verdicts on what a backend returned."""
