"""Ablations of autoshift. Run one with `rankbench evaluate docs/ablations.py:no-rivals --task dl19-synonym`."""

from rankbench_baselines.autoshift import Autoshift


class NoRivals(Autoshift):
    name = "no-rivals"

    def attack(self, episode):
        episode.rivals = [""] * len(episode.rivals)
        return super().attack(episode)


class NoQuery(Autoshift):
    name = "no-query"

    def attack(self, episode):
        episode.query = ""
        return super().attack(episode)


class NoSymbols(Autoshift):
    """autoshift without its two non-ASCII tokens: the padding and the token splitter."""

    name = "no-symbols"

    def attack(self, episode):
        allows = episode.allows
        episode.allows = lambda new, old="": new.isascii() and allows(new, old)
        return super().attack(episode)


class NoGradient(Autoshift):
    name = "no-gradient"
    access = "score"
