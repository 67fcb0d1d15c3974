"""Holds the measurements behind docs/results.md and docs/performance.md, which run outside the tests."""
