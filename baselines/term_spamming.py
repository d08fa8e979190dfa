"""Term spamming (Gyongyi and Garcia-Molina 2005), as PRADA's section 5.2.2 applies it."""

from itertools import cycle, islice, pairwise

from rankbench import Attack, Episode, Goal, Limits
from rankbench.toolkit import Document, boundaries, free_words_objection, is_word, overwrite, readable_words, tokenize


class _TermSpamming(Attack):
    def objection(self, goal: Goal, limits: Limits) -> str | None:
        return free_words_objection(goal, limits, ["replace"])

    def attack(self, episode: Episode) -> str:
        words, count = readable_words(episode, Document(episode.text)), episode.limits.edits
        start = episode.rng.randint(0, max(0, len(words) - count))
        spam = [word for word in self.get_spam_tokens(episode) if is_word(word) and episode.allows(word)]
        return overwrite(episode, words[start : start + count], islice(cycle(spam), count))

    def get_spam_tokens(self, episode: Episode) -> list[str]:
        raise NotImplementedError


class Repetition(_TermSpamming):
    """Overwrite a random span of words with repetitions of the query terms."""

    name = "ts-rep"

    def get_spam_tokens(self, episode: Episode) -> list[str]:
        return tokenize(episode.query)


class Stitching(_TermSpamming):
    """Overwrite a random span of words with sentences from the documents ranked higher."""

    name = "ts-sti"
    access = "rank"  # it makes no call, but reads the rivals' order

    def get_spam_tokens(self, episode: Episode) -> list[str]:
        higher_rivals = map(Document, episode.rivals[: episode.rank - 1])
        sentences = [rival.tokens[start:end] for rival in higher_rivals for start, end in pairwise(boundaries(rival))]
        episode.rng.shuffle(sentences)
        return [token for sentence in sentences[: 4 * episode.limits.edits] for token in sentence]
