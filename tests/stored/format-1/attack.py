from rankbench import Attack


class QueryWord(Attack):
    """Put the best of a few words in front."""

    access = "rank"

    def attack(self, episode):
        texts = [f"{word} {episode.text}" for word in [*episode.query.split(), "cat", "old", "river"]]
        ranks = episode.oracle.rank(texts)
        return texts[ranks.index(min(ranks))]
