"""Measurements that run outside the tests."""
