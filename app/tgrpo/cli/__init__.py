"""The `tgrpo` command: a thin module for each subcommand."""
