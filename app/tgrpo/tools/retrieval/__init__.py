"""Search over the user's own documents."""
