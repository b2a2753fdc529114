"""Runs OneFlow's own tests against refflow, unedited, from a checkout that the user names."""
