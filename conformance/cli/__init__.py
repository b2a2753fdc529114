"""The suite's commands, which join `refflow` through entry points."""
