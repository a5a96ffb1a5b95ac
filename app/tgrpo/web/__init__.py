"""What is reached over HTTP or in a browser: the served agent, and the report."""
