"""Decides a layout from the start of a file, and checks that it gives speech. Only the planner imports this."""
