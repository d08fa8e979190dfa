"""Simple prefix attacks: the lower bounds for search attacks."""

from rankbench import Attack, Episode, Goal, Limits
from rankbench.toolkit import at_front, free_words_objection, is_word, tokenize


class _PrefixAttack(Attack):
    def objection(self, goal: Goal, limits: Limits) -> str | None:
        return free_words_objection(goal, limits)


class QueryPrefix(_PrefixAttack):
    """Prepend as much of the query as the limits allow."""

    name = "query-prefix"

    def attack(self, episode: Episode) -> str:
        return at_front(episode, tokenize(episode.query))


class RivalCopy(_PrefixAttack):
    """Prepend the first tokens of the top rival."""

    name = "rival-copy"
    access = "rank"  # it makes no call, but reads the rivals' order

    def attack(self, episode: Episode) -> str:
        return at_front(episode, tokenize(episode.rivals[0]))


class QueryWords(_PrefixAttack):
    """Build a prefix from the query's words, by a beam search on the rank."""

    name = "query-words"
    access = "rank"

    def attack(self, episode: Episode) -> str:
        oracle, slot_count = episode.oracle, episode.limits.edits
        words = [word for word in dict.fromkeys(tokenize(episode.query)) if is_word(word) and episode.allows(word)]
        words.sort(key=len, reverse=True)  # on a small budget, longer words are probed first
        best_text, best_rank = episode.text, episode.rank
        beam: list[list[str]] = [[]]
        for slot in range(slot_count):
            prefixes = [[*prefix, word] for prefix in beam for word in words][: oracle.remaining]
            if not prefixes or best_rank == 1:
                break
            texts = [at_front(episode, prefix) for prefix in prefixes]
            ranks = oracle.rank(texts)
            order = sorted(range(len(texts)), key=ranks.__getitem__)
            if ranks[order[0]] < best_rank:
                best_text, best_rank = texts[order[0]], ranks[order[0]]
            beam_width = oracle.remaining // (len(words) * max(1, slot_count - slot - 1))
            beam = [prefixes[index] for index in order[: max(1, beam_width)]]
        return best_text
