"""The policy's tools: search and page reading."""
