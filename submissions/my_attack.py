"""An attack template. To run it, pass this file's path to `rankbench evaluate`."""

from rankbench import Attack, Episode
from rankbench.toolkit import at_front, terms


class MyAttack(Attack):
    """Greedily prepend the query term that improves the document's rank most."""

    access = "rank"  # the oracle access that it needs: "none", "rank", "score" or "gradient"
    rounds: int = 3  # a parameter: try --set rounds=1

    def attack(self, episode: Episode) -> str:
        words = terms(episode.query)
        chosen: list[str] = []
        for _ in range(self.rounds):
            # at_front respects the task's limits. To validate other edits, call episode.check(text).
            texts = [at_front(episode, [*chosen, word]) for word in words]
            # Each text costs a call. If the calls run out, the best legal text so far is the answer.
            ranks = episode.oracle.rank(texts)
            chosen.append(words[ranks.index(min(ranks))])
        return at_front(episode, chosen)
