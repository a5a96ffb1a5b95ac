"""What the commands and the Python API do: training, ranking, asking and evaluating, with their Redis and workers."""
