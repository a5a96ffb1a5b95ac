"""Jobs as remembered function calls: their kinds, their keys, and looking a result up before asking the queue for it."""
