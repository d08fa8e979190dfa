"""The Universal Sentence Encoder (Cer et al. 2018), with which PRADA measures similarity."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rankbench.errors import RankbenchError, require_extra
from rankbench.progress import announce_download
from rankbench.resources.cache import get_cache_directory
from rankbench.resources.downloads import find_in_mirror
from rankbench.resources.vectors import Floats, unit

# A SavedModel is a program, so a task may name only this one.
NAME = "universal-sentence-encoder-4"
_MODEL_URL = "https://tfhub.dev/google/universal-sentence-encoder/4"


class UniversalEncoder:
    def __init__(self) -> None:
        require_extra("use", "tensorflow_hub", "The Universal Sentence Encoder")
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        cache_directory = os.environ.setdefault("TFHUB_CACHE_DIR", str(get_cache_directory("tfhub")))  # not /tmp
        import tensorflow
        import tensorflow_hub

        tensorflow.config.set_visible_devices([], "GPU")  # TensorFlow would reserve all GPU memory
        mirror_directory = find_in_mirror(NAME)
        if not mirror_directory and not any(Path(cache_directory).glob("*/saved_model.pb")):
            announce_download(_MODEL_URL, 1e9)
        location = str(mirror_directory or _MODEL_URL)
        try:
            self._model = tensorflow_hub.load(location)
        except (OSError, ValueError) as error:
            raise RankbenchError(
                f"Could not load {location}: {error}\nCheck the connection, or unpack the model into a "
                f"directory named {NAME}, and set RANKBENCH_MIRROR to its parent."
            ) from error

    def embed(self, texts: Sequence[str]) -> Floats:
        return unit(np.asarray(self._model(list(texts)), dtype=np.float32))
