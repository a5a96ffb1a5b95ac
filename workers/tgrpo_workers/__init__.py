"""Job handlers, one module for each worker role."""
