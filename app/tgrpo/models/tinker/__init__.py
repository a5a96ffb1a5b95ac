"""Tinker, or a SkyRL server of the user's own, through the tinker SDK. Needs the `tinker` extra."""
