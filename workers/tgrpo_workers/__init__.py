"""The handlers that compute each kind of job, in one module for each worker role."""
