"""The `tgrpo` command: arguments and display only.

Each command imports the API inside its function, so that `--help` loads nothing heavy.
"""
