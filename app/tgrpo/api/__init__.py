"""A module for each thing that a user does, from the command line or from Python."""
