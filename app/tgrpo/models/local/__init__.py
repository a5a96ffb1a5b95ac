"""A Hugging Face causal model with a peft LoRA, on this machine. Needs the `local` extra."""
