"""Measures what pretraining is worth on DailyDialog's tasks."""
