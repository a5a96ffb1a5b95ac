"""Studies of a judge: its biases, and how far it agrees with labels."""
