from rankbench import Defense


class Noise(Defense):
    """Add seeded noise to each score."""

    def score(self, ranker, query, texts):
        scores = ranker.score(query, texts)
        return [score + 0.1 * self.rng(query, text).random() for score, text in zip(scores, texts, strict=True)]
