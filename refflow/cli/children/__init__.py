"""This folder is on a program's `sys.path`, which the processes that it spawns take over."""
