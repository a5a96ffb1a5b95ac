"""The project that `tgrpo init` writes."""
