"""Loading of transformers models, with their errors translated to `RankbenchError`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from rankbench.errors import RankbenchError
from rankbench.inference.devices import get_first_device
from rankbench.resources.models import is_classifier


@contextmanager
def translate_loading_errors(directory: Path) -> Iterator[None]:
    with _pause_garbage_collection():
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            yield
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise RankbenchError(f"transformers cannot load the model in {directory}: {cause}") from error


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Loading the first model imports 1,500 modules, and garbage collection would take a fifth of that time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # moves the new objects to the oldest generation without scanning them
        if was_enabled:
            gc.enable()


def load_pretrained(
    auto_class: str, directory: Path, device: str, *, new_head: bool = False, trusted: bool = False
) -> tuple[Any, Any]:
    """Return a frozen float32 model on the first `device`, and its tokenizer. Custom code runs only if `trusted`."""
    with translate_loading_errors(directory):
        import transformers

        options = {"num_labels": 1} if new_head and not is_classifier(directory) else {}
        model, loading_info = getattr(transformers, auto_class).from_pretrained(
            directory, dtype=torch.float32, trust_remote_code=trusted, output_loading_info=True, **options
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=trusted)
    # transformers fills missing weights with random numbers, which would give plausible but meaningless scores.
    missing = sorted(key for key in loading_info["missing_keys"] if not key.startswith("pooler."))
    if missing and not new_head:
        raise create_untrained_error(directory, model, missing[0])
    check_tokenizer(directory, tokenizer)
    return model.eval().requires_grad_(False).to(get_first_device(device)), tokenizer


def create_untrained_error(directory: Path, model: Any, missing_weight: str) -> RankbenchError:
    return RankbenchError(
        f"The model in {directory} was not trained as a {type(model).__name__}: it has no {missing_weight}. "
        "A victim must be a trained cross-encoder, a bi-encoder saved by sentence-transformers, or a monoT5."
    )


def check_tokenizer(directory: Path, tokenizer: Any) -> None:
    """Raise an error for the empty tokenizer that transformers builds when `directory` has no tokenizer files."""
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise RankbenchError(f"{directory} has no tokenizer. Save it there with tokenizer.save_pretrained().")
