"""What the local policy and the local judge share when they load Hugging Face models."""

import threading

LOADING = threading.RLock()
"""Held while a model is built: transformers and peft change process-wide state, and draw from torch's generator."""


def quiet_transformers() -> None:
    with LOADING:
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
