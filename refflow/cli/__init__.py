"""The `refflow` command."""
