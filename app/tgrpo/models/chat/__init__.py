"""The client for OpenAI-compatible chat models."""
