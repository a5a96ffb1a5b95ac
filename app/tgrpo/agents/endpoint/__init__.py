"""A model behind OpenAI's Chat Completions and Responses APIs, for a user's own agent to call."""
