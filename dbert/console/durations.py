"""Writes lengths of time."""


def clock_time(seconds: float) -> str:
    """Returns H:MM:SS. The hours go past 24, as in Slurm's `--time`."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
