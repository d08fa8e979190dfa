"""Loading a model of sentence-transformers: a pipeline of modules, of which the first tokenizes."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from sentence_transformers.base.modules import Router, Transformer
from sentence_transformers.sparse_encoder.modules import SpladePooling

from rankbench.errors import RankbenchError
from rankbench.inference.devices import get_first_device
from rankbench.inference.encoding import count_positions
from rankbench.inference.loading import check_tokenizer, create_untrained_error, translate_loading_errors


def load_pipeline(create: Callable[..., Any], directory: Path, device: str, *, trusted: bool, **options: Any) -> Any:
    """Return the frozen float32 model that `create`, a model class of the library, loads from `directory`."""
    logger = logging.getLogger("sentence_transformers")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with translate_loading_errors(directory):
            pipeline = create(
                str(directory),
                device=get_first_device(device),
                trust_remote_code=trusted,
                local_files_only=not trusted,  # a repository's code may import that of another repository
                model_kwargs={"dtype": torch.float32},
                **options,
            )
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise RankbenchError(
            f"sentence-transformers cannot load the model in {directory}: {error!r}. "
            "Check that its files are complete, or wrap the model in a Python file."
        ) from error
    finally:
        logger.setLevel(level)
    for module in pipeline.float().eval().requires_grad_(False).modules():
        if isinstance(module, Transformer):
            _check_weights(directory, module.model)
            _configure_transformer(directory, module)
        elif isinstance(module, SpladePooling):
            module.train()  # the same values, without the in-place operations that autograd rejects
    return pipeline


def get_input_module(pipeline: Any, task: str | None) -> Any:
    """Return the module that tokenizes the texts of `task`: "query", "document", or None for pairs."""
    module = pipeline[0]
    while isinstance(module, Router):
        module = module.sub_modules[module._resolve_route(task=task, modality="text")][0]  # type: ignore[index]
    return module


def _check_weights(directory: Path, model: Any) -> None:
    """Raise an error if transformers initialized a weight randomly because the checkpoint lacks it."""
    optional = [r"^pooler\.", *(model._keys_to_ignore_on_load_missing or ())]
    for name, weight in model.named_parameters():
        if not getattr(weight, "_is_hf_initialized", False) and not any(
            re.search(pattern, name) for pattern in optional
        ):
            raise create_untrained_error(directory, model, name)


def _configure_transformer(directory: Path, module: Any) -> None:
    # A multimodal model would open a document that is the path or URL of an image.
    modalities = module.modality_config
    module.modality_config = {name: modalities[name] for name in modalities if name in ("text", "message")}
    module.input_formatter.supported_modalities = list(module.modality_config)
    if module.tokenizer is None:
        raise RankbenchError(f"The model in {directory} has no tokenizer, and a victim must read text.")
    check_tokenizer(directory, module.tokenizer)
    if positions := count_positions(module.model):
        module.max_seq_length = min(module.max_seq_length, positions)  # a longer input raises an IndexError
