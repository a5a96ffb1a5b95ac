"""The version of tgrpo. A worker serves only coordinators of its own version."""

__version__ = "0.3.0"
