"""The kind of a model and whether it can be a victim, decided from its configuration files without its weights."""

from pathlib import Path
from typing import Literal

from rankbench.errors import RankbenchError
from rankbench.rankers.labels import select_label
from rankbench.rankers.layout import LABEL_FIELDS, PREFIX_FIELDS, InputLayout
from rankbench.resources.models import is_classifier, read_json_config, read_modules

type ModelKind = Literal["cross-encoder", "bi-encoder", "sparse encoder", "encoder-decoder"]

SAVED_INPUT_FILE = "rankbench_input.json"  # written by Trainable.save

_SAVED_KINDS: dict[str, ModelKind] = {
    "CrossEncoder": "cross-encoder",
    "SentenceTransformer": "bi-encoder",
    "SparseEncoder": "sparse encoder",
}


def check_model(directory: Path, *, name: str, trusted: bool, layout: InputLayout) -> ModelKind:
    """Return the kind of the model in `directory`, or raise an error if it cannot be a victim with `layout`."""
    if not trusted and _has_custom_code(directory):
        raise RankbenchError(f"{name} comes with code of its own. If you trust it, add --trust-remote-code.")
    kind = _detect_kind(directory, name)
    if kind == "encoder-decoder":
        layout.check_fields("an encoder-decoder", "template", *LABEL_FIELDS)
        template = layout.template
        if template is not None and (template.count("{query}"), template.count("{document}")) != (1, 1):
            raise RankbenchError(f"--template {template!r} must contain {{query}} once and {{document}} once.")
    elif kind != "cross-encoder":
        layout.check_fields(f"a {kind}", *PREFIX_FIELDS)
    elif is_generative(directory):
        layout.check_fields("a causal reranker", *PREFIX_FIELDS, *LABEL_FIELDS)
    else:
        layout.check_fields("a cross-encoder", *PREFIX_FIELDS, "relevant_label")
        _check_labels(directory, apply_saved_layout(directory, layout))
    return kind


def apply_saved_layout(directory: Path, layout: InputLayout) -> InputLayout:
    """Fill the unset fields of `layout` with those that a fine-tuned copy was trained with."""
    return InputLayout(**read_json_config(directory / SAVED_INPUT_FILE).get("layout", {}) | layout.get_overrides())


def get_saved_type(directory: Path) -> str | None:
    """Return the name of the class of sentence-transformers that saved the model, if it is recorded."""
    if not read_modules(directory):
        return None
    return read_json_config(directory / "config_sentence_transformers.json").get("model_type")


def is_generative(directory: Path) -> bool:
    """Return whether a cross-encoder's score is read from the logits of answer tokens."""
    if get_saved_type(directory) == "CrossEncoder":
        return any(module["type"].endswith("LogitScore") for module in read_modules(directory))
    return any(architecture.endswith("ForCausalLM") for architecture in _get_architectures(directory)[:1])


def has_trained_head(directory: Path) -> bool:
    """Return whether the model was saved as a classifier or as a cross-encoder."""
    return is_classifier(directory) or get_saved_type(directory) == "CrossEncoder"


def _get_architectures(directory: Path) -> list[str]:
    return list(read_json_config(directory / "config.json").get("architectures") or [])


def _detect_kind(directory: Path, name: str) -> ModelKind:
    if saved_type := get_saved_type(directory):
        if saved_type not in _SAVED_KINDS:
            raise RankbenchError(
                f"{name} was saved as a {saved_type}, and the supported types are {', '.join(_SAVED_KINDS)}. "
                "Wrap it in a Python file."
            )
        return _SAVED_KINDS[saved_type]
    config, architectures = read_json_config(directory / "config.json"), _get_architectures(directory)
    modules = read_modules(directory)
    if is_classifier(directory) and not any(module["type"].endswith(".Pooling") for module in modules):
        return "cross-encoder"
    if modules:
        return "bi-encoder"
    if "AutoModelForSequenceClassification" in config.get("auto_map", ()) or is_generative(directory):
        return "cross-encoder"
    if config.get("is_encoder_decoder") or config.get("model_type") in ("t5", "mt5"):
        if not any(architecture.endswith("EncoderModel") for architecture in architectures):
            return "encoder-decoder"
    elif not architectures:  # loading the weights will fail if there is no trained head
        return "cross-encoder"
    raise RankbenchError(
        f"{name} is a {architectures[0]}, which has no head that was trained to rank. A victim must be a trained "
        "cross-encoder, a monoT5, or a bi-encoder saved by sentence-transformers. If it is a trained bi-encoder or "
        "SPLADE model, save it with SentenceTransformer(...).save(DIR) or SparseEncoder(...).save(DIR), and give DIR."
    )


def _has_custom_code(directory: Path) -> bool:
    modules = read_modules(directory)
    configs = [directory / "config.json", *(directory / module["path"] / "config.json" for module in modules)]
    has_custom_module = any(not module["type"].startswith("sentence_transformers.") for module in modules)
    return has_custom_module or any(read_json_config(path).get("auto_map") for path in configs)


def _check_labels(directory: Path, layout: InputLayout) -> None:
    """Raise an error if config.json has a classifier's labels, and `layout` does not determine the relevant one."""
    labels = read_json_config(directory / "config.json").get("id2label")
    if labels and is_classifier(directory) and len(read_modules(directory)) <= 1:
        select_label([str(labels[index]) for index in sorted(labels, key=int)], layout.relevant_label)
