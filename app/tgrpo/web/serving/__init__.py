"""An agent behind OpenAI's chat API: reading requests, and writing replies, streams and errors."""
