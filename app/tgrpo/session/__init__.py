"""What a command does before its work: settling its settings, opening its folder, and starting Redis and workers."""
