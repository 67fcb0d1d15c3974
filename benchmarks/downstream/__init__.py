"""What pretraining is worth on DailyDialog's tasks."""
