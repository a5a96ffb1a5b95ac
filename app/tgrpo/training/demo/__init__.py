"""The keyless demo: an invented world, and a judge-free measure of what the policy learned about it."""
