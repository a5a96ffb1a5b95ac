"""The queue, remembered jobs, the journal and paid calls. It knows nothing of RL."""
