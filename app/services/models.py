"""What the local policy and the local judge share when they load Hugging Face models."""

import threading

LOADING = threading.RLock()
"""Held while a backend is imported or a model is built: both change process-wide state, and are not thread-safe."""


def quiet_transformers() -> None:
    with LOADING:
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
