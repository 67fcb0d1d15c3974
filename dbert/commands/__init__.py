"""A module for each subcommand: its flags, and one call into the library."""
