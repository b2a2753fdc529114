"""Runs a chain of elementwise primitives on large arrays as one loop, on all cores.

Each step rounds as its op does, so the result has the bits that the ops give one by one.
"""
