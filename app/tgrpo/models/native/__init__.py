"""Tool calls in a model's own form: written by its chat template, and read by transformers' response parser."""
