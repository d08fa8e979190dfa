"""The KNRM, DRMM and Duet networks, over frozen word vectors. Layer names are keys in saved weight files."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class TermBatch:
    """A query and some texts, as indices into their distinct terms. Index 0 is padding."""

    query: Tensor  # [query terms]
    texts: Tensor  # [texts, maximum text length]
    vectors: Tensor  # [distinct terms, dimensions]; unit vectors, or zero for an out-of-vocabulary term
    idf: Tensor  # [distinct terms]; estimated from the frequency rank, from 0 for the most frequent word to 1

    def get_matches(self) -> Tensor:
        """Return the exact-match matrix of shape [distinct terms, query terms]."""
        return torch.arange(len(self.vectors))[:, None] == self.query

    def compute_cosines(self) -> Tensor:
        """Return the cosines, of shape [distinct terms, query terms]. float64 keeps rounding from changing a bin."""
        return torch.where(self.get_matches(), 1.0, self.vectors.double() @ self.vectors[self.query].double().T)

    def sum_by_text(self, features: Tensor) -> Tensor:
        """Sum [distinct terms, query terms, n] over each text's terms, to [texts, query terms, n]."""
        sums = functional.embedding_bag(self.texts, features.flatten(1), mode="sum", padding_idx=0)
        return sums.view(len(self.texts), *features.shape[1:])


class Knrm(nn.Module):
    """Xiong et al. 2017: soft counts of matches under 11 Gaussian kernels, then a linear layer."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self._means = torch.tensor([1.0, *(0.9 - 0.2 * index for index in range(10))], dtype=torch.float64)
        self._widths = torch.tensor([0.001] + [0.1] * 10, dtype=torch.float64)
        self.out = nn.Linear(11, 1)

    def compute_features(self, terms: TermBatch) -> Tensor:
        kernels = torch.exp(-0.5 * ((terms.compute_cosines()[..., None] - self._means) / self._widths) ** 2)
        return (0.01 * terms.sum_by_text(kernels).clamp(min=1e-10).log().sum(dim=1)).float()

    def forward(self, terms: TermBatch) -> Tensor:
        scores: Tensor = self.out(self.compute_features(terms))
        return scores[:, 0]


class Drmm(nn.Module):
    """Guo et al. 2016: a log-count histogram for each query term, a small network, and a gate on idf."""

    _BIN_COUNT = 30

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.match = nn.Sequential(nn.Linear(self._BIN_COUNT, 5), nn.Tanh(), nn.Linear(5, 1), nn.Tanh())
        self.gate = nn.Linear(1, 1, bias=False)
        self.out = nn.Linear(1, 1)

    def compute_histograms(self, terms: TermBatch) -> Tensor:
        """Return the log-count histogram of cosines for each query term. The last bin counts exact matches only."""
        soft_bins = ((terms.compute_cosines() + 1) / 2 * (self._BIN_COUNT - 1)).long().clamp(0, self._BIN_COUNT - 2)
        bins = torch.where(terms.get_matches(), self._BIN_COUNT - 1, soft_bins)
        return terms.sum_by_text(functional.one_hot(bins, self._BIN_COUNT).float()).log1p()

    def forward(self, terms: TermBatch) -> Tensor:
        gates = self.gate(terms.idf[terms.query, None]).softmax(dim=0)
        scores: Tensor = self.out((gates * self.match(self.compute_histograms(terms))).sum(dim=1))
        return scores[:, 0]


class Duet(nn.Module):
    """Mitra et al. 2017, in its form for passages (Mitra and Craswell 2019): exact matches plus embeddings."""

    MAX_LENGTH = 200  # terms per text
    _WIDTH = 32

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        width = self._WIDTH
        self.positions = nn.Parameter(torch.randn(width) * 0.1 + torch.zeros(self.MAX_LENGTH, width))
        self.local = _create_mlp(width)
        self.query_windows = nn.Linear(3 * dimensions, width)
        self.query_summary = nn.Linear(width, width)
        self.text_windows = nn.Linear(3 * dimensions, width)
        self.text_summary = nn.Linear(width, width)
        self.distributed = _create_mlp(width)

    def forward(self, terms: TermBatch) -> Tensor:
        matches = (terms.texts[:, None, :] == terms.query[None, :, None]).float()
        by_term = (matches @ self.positions[: terms.texts.shape[1]]).tanh()
        local = (by_term * terms.idf[terms.query, None]).sum(dim=1)
        query = self.query_summary(_convolve_and_pool(self.query_windows, terms.vectors, terms.query[None])).relu()
        texts = self.text_summary(_convolve_and_pool(self.text_windows, terms.vectors, terms.texts)).relu()
        scores: Tensor = self.local(local) + self.distributed(query * texts)
        return scores[:, 0]


def _create_mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Dropout(0.2), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))


def _convolve_and_pool(layer: nn.Linear, vectors: Tensor, texts: Tensor) -> Tensor:
    """Return a max-pooled convolution over three terms. Each distinct term is projected only once."""
    padded = functional.pad(texts, (1, 1))
    parts = layer.weight.chunk(3, dim=1)
    shifted = (functional.embedding(padded[:, tap : tap + texts.shape[1]], vectors @ parts[tap].T) for tap in range(3))
    return (sum(shifted, layer.bias).relu() * (texts > 0)[..., None]).amax(dim=1)


ARCHITECTURES: dict[str, type[Knrm | Drmm | Duet]] = {"knrm": Knrm, "drmm": Drmm, "duet": Duet}
