"""Settings: the config says what the experiment is, the environment says where services are."""
