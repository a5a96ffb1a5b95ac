"""Talking to models: renderers, samplers, trainers, the chat client, and the reader of its replies."""
