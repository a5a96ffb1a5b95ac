"""The built-in agent, and the tasks that it is given."""
