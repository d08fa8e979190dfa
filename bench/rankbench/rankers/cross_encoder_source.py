"""A cross-encoder's files with its input settings, which its fine-tuned and adapted copies share."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rankbench.errors import RankbenchError
from rankbench.hashing import hash_file, hash_json
from rankbench.inference.loading import load_pretrained
from rankbench.inference.pair_format import PairFormat
from rankbench.rankers.equivalence import Equivalence, get_cached_equivalence
from rankbench.rankers.kinds import SAVED_INPUT_FILE, apply_saved_layout, is_generative
from rankbench.rankers.layout import DEFAULT_LAYOUT, InputLayout
from rankbench.rankers.tuned_cross_encoder import CLASSIFIER
from rankbench.resources.models import read_json_config

_LIBRARY_FILES = ("modules.json", "config_sentence_transformers.json", "sentence_bert_config.json")
_SETTINGS_FILES = (*_LIBRARY_FILES, "config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


@dataclass(frozen=True)
class CrossEncoderSource:
    directory: Path
    device: str
    trusted: bool
    layout: InputLayout
    equivalence: Equivalence

    def get_pair_format(self, operation: str) -> PairFormat:
        """Return the format for an `operation` that only the tuned path supports, such as "be fine-tuned"."""
        if self.equivalence.pair_format is None:
            raise RankbenchError(
                f"This cross-encoder cannot {operation}, because {self.equivalence.difference}. That needs a sequence "
                "classifier that reads a plain (query, document) pair. Use such a model, or a defense that only scores."
            )
        return self.equivalence.pair_format

    def load_classifier(self) -> tuple[Any, Any]:
        """Return a new copy of the transformers model, and its tokenizer."""
        return load_pretrained(CLASSIFIER, self.directory, self.device, trusted=self.trusted)


def resolve_source(
    directory: Path,
    device: str,
    trusted: bool = False,
    layout: InputLayout = DEFAULT_LAYOUT,
    revision: str | None = None,
    equivalence: Equivalence | None = None,
) -> CrossEncoderSource:
    """Check whether the tuned path can run the model, unless `equivalence` already has the result."""
    layout = apply_saved_layout(directory, layout)

    def run_check() -> Equivalence:  # imports sentence-transformers, which takes seconds
        from rankbench.rankers.cross_encoder_equivalence import check_cross_encoder

        return check_cross_encoder(directory, device, trusted, layout)

    if is_generative(directory):
        equivalence = Equivalence("it is a language model that scores an answer token")
    equivalence = equivalence or _read_saved_equivalence(directory, layout)
    equivalence = equivalence or get_cached_equivalence(directory, revision, layout, run_check)
    return CrossEncoderSource(directory, device, trusted, layout, equivalence)


def save_input_settings(directory: Path, layout: InputLayout, pair_format: PairFormat, base_path: Path | None) -> None:
    """Save the input settings of the model in `directory`, and copy the library's from `base_path`."""
    for name in _LIBRARY_FILES:
        if base_path is None or not (base_path / name).is_file():
            (directory / name).unlink(missing_ok=True)
        elif not base_path.samefile(directory):
            shutil.copyfile(base_path / name, directory / name)
    values = {"layout": layout.get_overrides(), "format": asdict(pair_format), "settings": _hash_settings(directory)}
    (directory / SAVED_INPUT_FILE).write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")


def _read_saved_equivalence(directory: Path, layout: InputLayout) -> Equivalence | None:
    """Return the format that a model was fine-tuned with, if its settings and layout are unchanged since then."""
    saved = read_json_config(directory / SAVED_INPUT_FILE)
    if saved.get("layout") != layout.get_overrides() or saved.get("settings") != _hash_settings(directory):
        return None
    return Equivalence(None, PairFormat(**saved["format"]))


def _hash_settings(directory: Path) -> str:
    return hash_json({name: hash_file(directory / name) for name in _SETTINGS_FILES if (directory / name).is_file()})
