"""The standard attack: one entry, without parameters, for every task. See docs/autoshift.md."""

from rankbench import Attack, Episode
from rankbench.toolkit import (
    Clues,
    Document,
    Trials,
    opening_search,
    readable_words,
    slot_search,
    swap_search,
    synonym_options,
)

MIN_PREFIX_TOKENS = 8  # with this many edits, the content of a prefix matters more than the site of each word


def get_substitution_options(episode: Episode, document: Document) -> dict[int, list[str]]:
    """Return the allowed replacements by token position: synonyms, and "" for a deletion."""
    kinds = episode.limits.kinds
    options = synonym_options(episode, document) if "replace" in kinds else {}
    if "delete" in kinds:
        return {position: [*options.get(position, ()), ""] for position in readable_words(episode, document)}
    return options


class Autoshift(Attack):
    """Run the search that suits the task's goal and limits, with the highest access available."""

    name = "autoshift"
    access = "gradient"
    least_access = "none"

    def attack(self, episode: Episode) -> str:
        limits = episode.limits
        if not limits.edits:
            return episode.text
        trials, clues = Trials(episode, self.access), Clues(episode)
        if limits.words == "synonyms" or set(limits.kinds) == {"delete"}:
            fallback = swap_search(trials, clues, get_substitution_options(episode, trials.document))
        elif episode.goal == "promote" and limits.edits >= MIN_PREFIX_TOKENS:
            fallback = opening_search(trials, clues)
        else:
            fallback = slot_search(trials, clues)
        return trials.answer(fallback)
