_HIDDEN = "torch is hidden from this process, to show that it is not needed"


def __getattr__(name):
    """On Python 3.13, a thread that waited for another's import of this module is handed it despite the error."""
    raise (AttributeError if name.startswith("__") else ImportError)(_HIDDEN)


raise ImportError(_HIDDEN)
