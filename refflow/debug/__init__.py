"""Runs a program on one rank and on several, and finds the line at which they part."""
