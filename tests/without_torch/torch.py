raise ImportError("torch is hidden from this process, to show that it is not needed")
