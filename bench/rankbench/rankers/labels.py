"""Selection of the model output that means relevant: a classifier's label, or a generative model's answer token."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rankbench.errors import RankbenchError

if TYPE_CHECKING:
    from torch import Tensor

_POSITIVE = "(is)?(relevant|relevance|rel|related|positive|pos|yes|true|match|matching|similar|entailment|correct)"
_NEGATIVE = f"negative|neg|no|false|(is)?(not|non|no|un|ir|in|dis|mis){_POSITIVE}"


@dataclass(frozen=True)
class Label:
    index: int
    description: str  # of the score, such as "the logit"


def get_label_names(config: Any, output_count: int | None = None) -> list[str]:
    """Return the names in a transformers `config`, or the default ones if the head has another `output_count`."""
    names = [str(config.id2label[index]) for index in sorted(config.id2label)] if config else []
    if output_count is None or output_count == len(names):
        return names
    return [f"LABEL_{index}" for index in range(output_count)]


def select_label(names: Sequence[str], relevant_label: str | None) -> Label:
    """Select the label called `relevant_label`, or else the one of two `names` that means relevant."""
    if len(names) == 1:
        if relevant_label is not None:
            raise RankbenchError("The model has one output, which is its score. Remove --relevant-label.")
        return Label(0, "the logit")
    index = _infer_index(names) if relevant_label is None else _find_index(names, relevant_label)
    return Label(index, f"the log-odds of the label {names[index]!r}")


def compute_relevance(logits: Tensor, label_index: int) -> Tensor:
    """Return each row's only logit, or else the log-odds of the label at `label_index` against all other labels."""
    if logits.shape[1] == 1:
        return logits[:, 0]
    others = [index for index in range(logits.shape[1]) if index != label_index]
    return logits[:, label_index] - logits[:, others].logsumexp(1)


def find_answer_token(tokenizer: Any, word: str) -> int | None:
    """Return the id of the single token that `word` is encoded as, or that it names; None if there is none."""
    ids = tokenizer.encode(word, add_special_tokens=False)
    token: int | None = ids[0] if len(ids) == 1 else None
    if token in (None, tokenizer.unk_token_id):
        token = tokenizer.convert_tokens_to_ids(word)
    return None if token == tokenizer.unk_token_id else token


def get_answer_token(tokenizer: Any, word: str, option: str) -> int:
    """Return the id of `word`, which the user gave as `option`."""
    token = find_answer_token(tokenizer, word)
    if token is None:
        raise RankbenchError(
            f"{option} {word!r} is not one token of the model's vocabulary: it is split into "
            f"{tokenizer.tokenize(word)}. Give a word that is a single token."
        )
    return token


def check_distinct_answers(relevant_id: int, irrelevant_id: int | None) -> None:
    if relevant_id == irrelevant_id:
        raise RankbenchError(
            f"The relevant and the irrelevant answer are both token {relevant_id}. "
            "Give two different words as --relevant-label and --irrelevant-label."
        )


def _find_index(names: Sequence[str], label: str) -> int:
    """Match `label` with a name, with a name in another case, or with an index, in this order."""
    for candidates, value in (
        (list(names), label),
        ([name.casefold() for name in names], label.casefold()),
        ([str(index) for index in range(len(names))], label),
    ):
        if candidates.count(value) == 1:
            return candidates.index(value)
    raise RankbenchError(f"--relevant-label {label!r} is not one of the model's labels: {list(names)}.")


def _infer_index(names: Sequence[str]) -> int:
    if len(names) == 2:
        words = [re.sub(r"[\W_]|^label", "", name.casefold()) for name in names]
        if sorted(words) in (["0", "1"], ["00", "10"]):  # also "0.0" and "1.0"
            return words.index(max(words))
        first, second = (bool(re.fullmatch(_POSITIVE, word)) - bool(re.fullmatch(_NEGATIVE, word)) for word in words)
        if first != second:
            return int(second > first)
    raise RankbenchError(
        f"The model has {len(names)} labels, {list(names)}, and their names do not determine which one means "
        "relevant. Name it with --relevant-label."
    )
