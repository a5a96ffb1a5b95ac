"""What the agent is asked to do, and how its response is read."""
