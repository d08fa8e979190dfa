"""Resolution and loading of a ranker by name. Each back end is imported on first use."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache, partial
from importlib import resources
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from rankbench.api import Ranker
from rankbench.errors import RankbenchError
from rankbench.hashing import hash_file
from rankbench.rankers.equivalence import Equivalence
from rankbench.rankers.kinds import check_model
from rankbench.rankers.layout import DEFAULT_LAYOUT, InputLayout
from rankbench.rankers.python_file import PythonFileRanker
from rankbench.resources.models import fetch_model

BM25 = "bm25"
BUILT_IN_TERM_MODELS = ("knrm", "drmm", "duet")


@dataclass(frozen=True)
class RankerFiles:
    name: str
    revision: str  # identifies the weights: a Hugging Face commit, or a content hash
    path: Path | None = None
    trusted: bool = False  # whether code from the model's repository may run
    layout: InputLayout = DEFAULT_LAYOUT
    equivalence: Equivalence | None = field(default=None, compare=False)  # from another process's check

    @property
    def is_model(self) -> bool:
        return self.path is not None and self.path.is_dir()

    @property
    def is_python_file(self) -> bool:
        return self.path is not None and self.path.suffix == ".py" and not self.is_model


def find_ranker(
    reference: str, base_directory: Path | None = None, *, trusted: bool = False, layout: InputLayout = DEFAULT_LAYOUT
) -> RankerFiles:
    """Download a ranker without loading it. A relative path is first looked up in `base_directory`."""
    path = Path(reference).expanduser()
    if base_directory and (base_directory / reference).exists():
        path = base_directory / reference
    if reference in BUILT_IN_TERM_MODELS and not path.exists():
        path = Path(str(resources.files("rankbench_tasks")), f"wikiqa-demote-{reference}", f"{reference}.safetensors")
    if path.suffix in (".safetensors", ".py") and not path.is_dir():
        if not path.is_file():
            raise RankbenchError(f"There is no victim {path}. Check the path.")
        layout.check_fields("a Python file" if path.suffix == ".py" else "a term-matching model")
        return RankerFiles(reference, hash_file(path), path.absolute())
    check = partial(check_model, name=reference, trusted=trusted, layout=layout)
    model = fetch_model(str(path) if path.is_dir() else reference, check)
    name = reference if path.is_dir() else model.name
    return RankerFiles(name, model.revision, model.directory.absolute(), trusted, layout)


def serialize_files(files: RankerFiles, ranker: Ranker) -> dict[str, Any]:
    """Return `files` as JSON values, with the equivalence check of the loaded `ranker`. Only a model has a path."""
    equivalence = getattr(ranker, "equivalence", None) if files.is_model else None
    return asdict(replace(files, equivalence=equivalence)) | {"path": str(files.path) if files.is_model else None}


def deserialize_files(values: Mapping[str, Any]) -> RankerFiles:
    """Invert `serialize_files` for a model."""
    equivalence = values["equivalence"] and Equivalence.from_json(values["equivalence"])
    layout = InputLayout(**values["layout"])
    return RankerFiles(values["name"], values["revision"], Path(values["path"]), values["trusted"], layout, equivalence)


_files_by_ranker: WeakKeyDictionary[Ranker, RankerFiles] = WeakKeyDictionary()


def open_ranker(files: RankerFiles, device: str) -> Ranker:
    assert files.path
    ranker = PythonFileRanker(files.path) if files.is_python_file else _open_weights(files, files.path, device)
    _files_by_ranker[ranker] = files
    return ranker


@lru_cache(maxsize=2)
def _open_weights(files: RankerFiles, path: Path, device: str) -> Ranker:
    if not files.is_model:
        from rankbench.rankers.term_ranker import TermRanker

        return TermRanker.load(path)
    kind = check_model(path, name=files.name, trusted=files.trusted, layout=files.layout)
    if kind == "encoder-decoder":
        from rankbench.rankers.mono_t5 import MonoT5

        return MonoT5(path, device, trusted=files.trusted, layout=files.layout)
    arguments = path, device, files.trusted, files.layout, files.revision, files.equivalence
    if kind == "cross-encoder":
        from rankbench.rankers.cross_encoder import CrossEncoder, NoGradientsError

        try:
            return CrossEncoder(*arguments)
        except NoGradientsError as error:
            return error.ranker
    from rankbench.rankers.bi_encoder import open_bi_encoder

    return open_bi_encoder(*arguments, is_sparse=kind == "sparse encoder")


def describe_layout(ranker: Ranker) -> str | None:
    """Return one line that says how a transformer model reads its input and what its score is; None for others."""
    return getattr(ranker, "layout_description", None)


def get_ranker_files(ranker: Ranker) -> RankerFiles | None:
    """Return the files that `open_ranker` loaded `ranker` from, or None for any other ranker."""
    return next((files for loaded_ranker, files in _files_by_ranker.items() if loaded_ranker is ranker), None)


def load_ranker(
    reference: str,
    device: str = "cpu",
    *,
    trust_remote_code: bool = False,
    query_prefix: str | None = None,
    document_prefix: str | None = None,
    template: str | None = None,
    relevant_label: str | None = None,
    irrelevant_label: str | None = None,
) -> Ranker:
    """Load a ranker by the name that `--victim` takes.

    Args:
        reference: A Hugging Face name, `name@revision`, a model's directory, or a `.safetensors` or `.py` file.
        device: The torch device of the model.
        trust_remote_code: Whether code from the model's repository may run.
        query_prefix: Text to put before each query, in place of the model's saved prompt.
        document_prefix: Text to put before each document, in place of the model's saved prompt.
        template: An encoder-decoder's prompt, with the placeholders {query} and {document}.
        relevant_label: The classifier's label, or the generative model's answer word, that means relevant.
        irrelevant_label: The generative model's answer word that means not relevant.

    Returns:
        A ranker, whose `score(query, texts)` returns one float for each text.
    """
    if reference == BM25:
        raise RankbenchError("bm25 takes its statistics from a task, so it can only be the victim of one.")
    layout = InputLayout(query_prefix, document_prefix, template, relevant_label, irrelevant_label)
    return open_ranker(find_ranker(reference, trusted=trust_remote_code, layout=layout), device)
