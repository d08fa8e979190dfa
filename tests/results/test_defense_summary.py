from operator import attrgetter
from types import SimpleNamespace

from rankbench.results.defense_summary import aggregate_worst_case, select_worst_episodes

GAINS = [("a", "swap", 0.25), ("a", "swap", 0.5), ("a", "swap", 0.5), ("a", "insert", 1.0), ("b", "swap", 0.0)]
EPISODES = [
    SimpleNamespace(index=index, query_id="query", doc_id=doc_id, family=family, gain=gain)
    for index, (doc_id, family, gain) in enumerate(GAINS)
]


def test_select_worst_episodes_returns_the_last_maximum_of_each_target_and_family():
    assert [episode.index for episode in select_worst_episodes(EPISODES, attrgetter("gain"))] == [2, 3, 4]


def test_aggregate_worst_case_averages_the_maxima_over_families():
    assert aggregate_worst_case(EPISODES, attrgetter("gain")) == {("query", "a"): 0.75, ("query", "b"): 0.0}
