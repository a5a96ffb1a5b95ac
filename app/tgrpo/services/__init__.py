"""What all calls to outside services share: retries, limits and accounting."""
