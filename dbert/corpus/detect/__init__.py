"""Detects a file's layout from its start, and checks that the layout gives speech. Only `plan.py` imports this.

`asked` is the layout that the user's flags state. Each `with_...` function returns a layout with more fields filled in.
"""
