import json

import ir_measures
import pytest

from rankbench import evaluate, export


@pytest.mark.slow
def test_export_trec_run_reproduces_the_recorded_ndcg(task):
    result = evaluate("query-words", task)
    run, qrels = ("\n".join(export(result, export_format)) + "\n" for export_format in ("trec", "qrels"))
    values = ir_measures.iter_calc(
        [ir_measures.nDCG @ 10], ir_measures.read_trec_qrels(qrels), ir_measures.read_trec_run(run)
    )
    expected = {":".join(episode.key): episode.measures.list_after["ndcg_at_10"] for episode in result.episodes}
    assert {value.query_id: value.value for value in values} == pytest.approx(expected)
    assert json.loads(*export(task, "words"))["lexicon"]["cat"] == ["kitten", "feline"]
