"""The attacks of "One word at a time: adversarial attacks on retrieval models" (Raval and Verma 2020).

Equation numbers are the paper's. docs/baselines.md lists the choices made where it is silent.
"""

from collections.abc import Callable
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from rankbench import Attack, Episode, Goal, Limits
from rankbench.toolkit import (
    Document,
    allowed_vectors,
    first_legal,
    nearest_words,
    overwrite,
    readable_words,
    terms,
    unit,
    word_choice_objection,
)

Array = NDArray[np.float64]
Swaps = dict[int, str]


def evolve(
    population: Array,
    compute_costs: Callable[[Array], Array],
    generations: int,
    mutation: float,
    rng: np.random.Generator,
) -> Array:
    """Run rand/1 differential evolution, and return the final population by increasing cost."""
    size = len(population)
    costs = compute_costs(population)
    for _ in range(generations):
        # Each member gets three distinct donors: the first three of a random order in which it comes last.
        b, c, d = np.argsort(rng.random((size, size)) + np.eye(size), axis=1)[:, :3].T
        children = population[b] + mutation * (population[c] - population[d])  # equation 4
        child_costs = compute_costs(children)
        fitter = child_costs < costs
        population = np.where(fitter[:, None, None], children, population)
        costs = np.where(fitter, child_costs, costs)
    return population[np.argsort(costs, kind="stable")]


class Genome:
    """Encodes replacements as genes. A gene is a word index, followed by an offset to that word's vector."""

    def __init__(self, episode: Episode) -> None:
        self.document = Document(episode.text)
        self.positions = readable_words(episode, self.document)
        self._allowed_vectors = allowed_vectors(episode)
        vectors = [episode.vectors.or_zero(self.document.tokens[position]) for position in self.positions]
        self._vectors = np.array(vectors)
        self._unit_vectors = dict(zip(self.positions, map(unit, vectors), strict=True))

    def sample_population(self, size: int, gene_count: int, rng: np.random.Generator) -> Array:
        """Return `size` members whose genes have a random position and decode to a random word."""
        indices = rng.uniform(0, len(self.positions), (size, gene_count))
        targets = self._allowed_vectors.matrix[rng.integers(len(self._allowed_vectors.words), size=(size, gene_count))]
        return np.dstack([indices, targets - self._vectors[indices.astype(int)]])

    def decode(self, population: Array) -> list[Swaps]:
        indices = np.floor(population[..., 0]).astype(int) % len(self.positions)
        points = self._vectors[indices] + population[..., 1:]
        words = iter(self._allowed_vectors.nearest(points.reshape(-1, points.shape[-1]).astype(np.float32)))
        members = [{self.positions[index]: next(words) for index in member} for member in indices]
        return [
            {position: new for position, new in swaps.items() if new != self.document.tokens[position].lower()}
            for swaps in members
        ]

    def compute_distance(self, position: int, new: str) -> float:
        """Return the cosine distance between the word at `position` and `new`."""
        return 1 - float(self._unit_vectors[position] @ unit(self._allowed_vectors[new]))


class _ReplacementAttack(Attack):
    def objection(self, goal: Goal, limits: Limits) -> str | None:
        return word_choice_objection(limits, ["replace"])


class A0(_ReplacementAttack):
    """Replace random words with their nearest neighbors."""

    name = "de-a0"

    def attack(self, episode: Episode) -> str:
        document = Document(episode.text)
        candidates = [index for index in readable_words(episode, document) if document.tokens[index] in episode.vectors]
        chosen = episode.rng.sample(candidates, min(episode.limits.edits, len(candidates)))
        return overwrite(episode, chosen, nearest_words(episode, [document.tokens[position] for position in chosen]))


class A1(_ReplacementAttack):
    """Evolve replacements that move the score, with no penalty on meaning (equation 1)."""

    name = "de-a1"
    access = "score"

    mutation: float = 0.5
    penalty: float = 1.0

    def attack(self, episode: Episode) -> str:
        genome, budget = Genome(episode), episode.oracle.remaining
        if not (genome.positions and budget and episode.limits.edits):
            return episode.text
        sign = 1 if episode.goal == "demote" else -1
        penalized_positions = self.get_penalized_positions(episode, genome)

        def compute_costs(population: Array) -> Array:
            members = genome.decode(population)
            scores = episode.oracle.score([genome.document.replace(swaps) for swaps in members])
            distances = [
                sum(genome.compute_distance(*swap) for swap in swaps.items() if swap[0] in penalized_positions)
                for swaps in members
            ]
            return sign * np.array(scores) + self.penalty * np.array(distances)

        # The paper's 500 members and 100 generations, scaled to the budget in that proportion.
        size = min(budget, 500, isqrt(5 * budget))
        generations = min(100, budget // size - 1) if size >= 4 else 0
        rng = np.random.default_rng(episode.rng.getrandbits(64))
        population = genome.sample_population(size, episode.limits.edits, rng)
        population = evolve(population, compute_costs, generations, self.mutation, rng)
        return first_legal(episode, map(genome.document.replace, genome.decode(population)))

    def get_penalized_positions(self, episode: Episode, genome: Genome) -> set[int]:
        """Return the positions at which a replacement is penalized by its cosine distance."""
        return set()


class A2(A1):
    """Evolve replacements that move the score and stay near the words that they replace (equation 2)."""

    name = "de-a2"

    def get_penalized_positions(self, episode: Episode, genome: Genome) -> set[int]:
        return set(genome.positions)


class A3(A1):
    """Evolve replacements that move the score, with a penalty for changing query terms (equation 3)."""

    name = "de-a3"

    def get_penalized_positions(self, episode: Episode, genome: Genome) -> set[int]:
        query_terms = set(terms(episode.query))
        return {position for position in genome.positions if genome.document.tokens[position].lower() in query_terms}
