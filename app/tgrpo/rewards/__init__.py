"""From a group's answers to its advantages. The modules at this level are the maths, and do no I/O."""
