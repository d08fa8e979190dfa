"""Every result in leaderboard/results is valid. The tests also pass if there is none."""

import pytest

from rankbench import check_leaderboard, read_result
from rankbench.evaluation.disclosure import is_text_withheld
from support import ROOT, require_data

LEADERBOARD_DIRECTORY = ROOT / "leaderboard"
RESULT_DIRECTORIES = sorted({path.parent for path in LEADERBOARD_DIRECTORY.glob("results/*/*.jsonl")})

pytestmark = pytest.mark.slow


def test_listed_results_are_official_finished_and_current():
    assert not RESULT_DIRECTORIES or check_leaderboard(LEADERBOARD_DIRECTORY, require_current_code=False) == []


@pytest.mark.parametrize("directory", RESULT_DIRECTORIES, ids=[directory.name for directory in RESULT_DIRECTORIES])
def test_listed_results_quote_no_licensed_document(directory):
    require_data()
    for result in map(read_result, directory.glob("*.jsonl")):
        task = result.open_task()
        assert not any(is_text_withheld(task, episode) for episode in result.episodes), result.path
