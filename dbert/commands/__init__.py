"""Has a module for each subcommand, whose `main` takes the flags of `parsers.py` and calls into the library."""
