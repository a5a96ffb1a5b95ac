"""Jobs as remembered function calls: their kinds, their keys, and the lookup that comes before the queue."""
