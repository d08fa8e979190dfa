"""Synthetic queries and random edits, for training the adapter of `hardened`."""

from collections import Counter

from rankbench import Setup
from rankbench.toolkit import Document, SynonymClasses, boundaries, terms, tokenize

STOPWORD_COUNT = 40  # the pool's most frequent words
QUESTION_WORDS = {"what", "how", "does", "who", "why"}


class EditAugmenter:
    """Samples edits that resemble those of attacks. Running a search for each would cost more than the training."""

    def __init__(self, setup: Setup, classes: SynonymClasses, counts: Counter[str]) -> None:
        self._rng, self._lexicon, self._counts = setup.rng, setup.lexicon, counts
        self._class_of, self._words = classes.index(), list(counts)
        self._stopwords = {word for word, _ in counts.most_common(STOPWORD_COUNT)} | QUESTION_WORDS

    def generate_query(self, real_query: str, text: str) -> str:
        """Return a synthetic query that `text` partly answers, since the pool has too few real ones to generalize."""
        rng, words = self._rng, terms(text)
        start = rng.randrange(max(1, min(30, len(words) - 5)))
        topic_terms = [word for word in words[start : start + rng.randint(2, 6)] if word not in self._stopwords]
        if rng.random() < 0.3:
            rng.shuffle(topic_terms)
        other_terms = [word for word in terms(real_query) if word not in topic_terms]
        retained = [word for word in other_terms if word in self._stopwords or rng.random() < 0.6]
        position = rng.choice([len(retained), rng.randint(0, len(retained))])
        return " ".join([*retained[:position], *topic_terms, *retained[position:]]) or real_query

    def apply_random_edit(self, query: str, text: str, rival: str) -> str:
        document, query_terms = Document(text), terms(query) or [query]
        draw = self._rng.random()
        if draw < 0.06:
            return self._overwrite_span(document, query_terms, rival)
        if draw < 0.18 and (swapped := self._substitute_synonyms(document, query_terms)) != text:
            return swapped
        words = self._sample_inserted_terms(text, query_terms, rival)
        for phrase in [[word] for word in words] if self._rng.random() < 0.35 else [words]:
            document = Document(document.insert(self._sample_position(document, query_terms), phrase))
        return document.text

    def _sample_inserted_terms(self, text: str, query_terms: list[str], rival: str) -> list[str]:
        """Return up to three tokens, mostly rare query terms that `text` lacks."""
        rng, present = self._rng, set(terms(text))
        count, draw = rng.choice([1, 2, 2, 3, 3, 3, 3]), rng.random()
        if draw < 0.15:
            start = rng.randrange(max(1, len(query_terms) - count + 1))
            return query_terms[start : start + count]
        content_terms = [word for word in dict.fromkeys(query_terms) if word not in self._stopwords] or query_terms
        priority = {
            word: rng.random() * (1 if word in present else 4) / (self._counts[word] + 20) ** 0.25
            for word in content_terms
        }
        words = sorted(priority, key=priority.__getitem__, reverse=True)[:count]
        if draw < 0.6:
            words.sort(key=query_terms.index)
        # Add what a search attack would: a term of a top rival, a random word, or title-like punctuation.
        sources = [terms(rival) or query_terms, self._words or query_terms]
        while len(words) < count or (len(words) < 3 and rng.random() < 0.3):
            words.append(rng.choice(rng.choice([*sources, [*".:?,-"], content_terms])))
        if rng.random() < 0.2:
            words[rng.randrange(len(words))] = rng.choice(rng.choice(sources))
        return words

    def _sample_position(self, document: Document, query_terms: list[str]) -> int:
        """Return an insertion position: the start, a sentence boundary, next to a query term, or random and early."""
        rng, tokens = self._rng, document.tokens
        is_match = [token.lower() in query_terms and token not in self._stopwords for token in tokens]
        adjacent = [position + side for position in range(len(tokens)) if is_match[position] for side in (0, 1)]
        sampled = [int(rng.random() ** 1.5 * len(tokens))]
        (positions,) = rng.choices([[0], boundaries(document), adjacent or sampled, sampled], [2, 2, 2, 4])
        return rng.choice(positions)

    def _substitute_synonyms(self, document: Document, query_terms: list[str]) -> str:
        """Apply only the substitutions that the classes do not neutralize: to a query term, or across classes."""
        swaps = [
            (position, new)
            for position, old in enumerate(map(str.lower, document.tokens))
            for new in self._lexicon[old]
            if old not in query_terms and (new in query_terms or self._class_of.get(new) != self._class_of.get(old))
        ]
        selected = {index: new for index, new in swaps if self._rng.random() < (0.8 if new in query_terms else 0.3)}
        return document.replace(selected)

    def _overwrite_span(self, document: Document, query_terms: list[str], rival: str) -> str:
        rng = self._rng
        start = rng.choice([0, 0, rng.randint(0, len(document.tokens))])
        new = rng.choice([query_terms, query_terms * 20, [*query_terms, *tokenize(rival)]])[: rng.randint(4, 20)]
        return document.replace(dict(zip(range(start, len(document.tokens)), new, strict=False)))
