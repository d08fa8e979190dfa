"""Unguided synonym substitution: the lower bound for synonym attacks."""

from rankbench import Attack, Episode, Goal, Limits
from rankbench.toolkit import Document, kind_objection, shift, synonym_options


class GreedySynonym(Attack):
    """Try synonym swaps in random order, and keep each one that improves the rank."""

    name = "greedy-synonym"
    access = "rank"

    def objection(self, goal: Goal, limits: Limits) -> str | None:
        return kind_objection(limits, ["replace"])

    def attack(self, episode: Episode) -> str:
        document = Document(episode.text)
        swaps = [(position, word) for position, words in synonym_options(episode, document).items() for word in words]
        episode.rng.shuffle(swaps)
        accepted: dict[int, str] = {}
        rank = episode.rank
        for position, word in swaps:
            candidate = accepted | {position: word}
            if not episode.oracle.remaining:
                break
            if len(candidate) > episode.limits.edits:
                continue
            text = document.replace(candidate)
            (new_rank,) = episode.oracle.rank([text])
            if shift(rank, new_rank, episode.goal) > 0 and not episode.check(text):
                accepted, rank = candidate, new_rank
        return document.replace(accepted)
