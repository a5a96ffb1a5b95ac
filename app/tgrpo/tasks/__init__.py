"""What the policy is asked to do: its prompt, its tools and its format rules."""
