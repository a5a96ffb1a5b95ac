"""Tournament-GRPO as a job pipeline. The public surface is the `tgrpo` command, its settings and its files."""

__version__ = "0.1.0"
