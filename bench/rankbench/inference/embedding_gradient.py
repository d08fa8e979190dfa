"""The gradient of a score with respect to input embeddings, for a model that is called with token ids.

Passing `inputs_embeds` instead would change some scores: a decoder's classification head finds its token by id.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rankbench.resources.vectors import Floats


class _EmbeddingInterceptor(TorchFunctionMode):
    """Adds `perturbation` to the given rows of the first lookup in `table`. The mode is thread-local."""

    def __init__(self, table: Tensor, rows: list[int], perturbation: Tensor) -> None:
        super().__init__()
        self._table, self._perturbation = table, perturbation
        self._rows = torch.tensor(rows, dtype=torch.long, device=table.device)
        self._is_applied = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = function(*args, **(kwargs or {}))
        if function is not functional.embedding or self._is_applied or args[1] is not self._table:
            return output
        self._is_applied = True
        return output.flatten(0, -2).index_add(0, self._rows, self._perturbation).view_as(output)


def compute_embedding_gradient(
    compute_score: Callable[[], Tensor], table: Tensor, rows: list[int], offsets: Floats | None
) -> tuple[float, Floats]:
    """Return the score of one sequence, and its gradient for the embeddings of the tokens at the indices `rows`.

    `table` is the model's matrix of input embeddings. `offsets` has a vector to add to each of those embeddings.
    """
    perturbation = table.new_zeros(len(rows), table.shape[1])
    if offsets is not None:
        perturbation += torch.as_tensor(offsets, device=table.device)
    with torch.enable_grad():
        with _EmbeddingInterceptor(table, rows, perturbation.requires_grad_()):
            score = compute_score()
        (gradient,) = torch.autograd.grad(score, perturbation)
    return score.item(), gradient.cpu().numpy()
