"""The synonym substitutions that an episode allows."""

from rankbench.api import Episode
from rankbench.text.tokens import Document
from rankbench.toolkit.editing import readable_words


def synonym_options(episode: Episode, document: Document) -> dict[int, list[str]]:
    """Return the allowed synonyms, by token position, of the words of `document` within `episode.window`.

    Synonyms have the letter case of the word that they replace. Words without synonyms are omitted.
    """
    options = {}
    for position in readable_words(episode, document):
        word = document.tokens[position]
        cased = (_match_case(word, synonym) for synonym in episode.lexicon[word])
        if allowed := [synonym for synonym in cased if episode.allows(synonym, word)]:
            options[position] = allowed
    return options


def _match_case(word: str, synonym: str) -> str:
    if word.isupper() and len(word) > 1:
        return synonym.upper()
    return synonym.capitalize() if word[0].isupper() else synonym
