"""The same trainer as `deepspeed dbert/train.py`."""

from dbert.training.settings import read_settings


def main(arguments: list[str]) -> None:
    settings = read_settings(arguments)
    from dbert.training.run import train  # DeepSpeed takes seconds to import, which a misspelt flag need not wait for

    train(settings)
