"""The coordinator, and the job machinery between it and the workers."""
