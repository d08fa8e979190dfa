"""Bi-encoders, monoT5, custom model code, Python files and BM25 as victims."""

import json
import random
from pathlib import Path

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from rankbench import RankbenchError, evaluate, load_ranker, verify
from rankbench.resources.models import model_folder
from support import ENCODER, WORDS, generate_passage, require_models, save_tiny_model, write_ranker

TEXTS = [generate_passage(random.Random(seed)) for seed in range(40)] + [
    "",
    "The big dog sleeps near the river. " * 400,
]


def compute_reference_scores(directory, query, texts):
    model = SentenceTransformer(str(directory), device="cpu")
    return model.similarity(model.encode_query([query]), model.encode_document(texts))[0].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "pooling", "similarity"),
    [("Bert", "cls", "dot"), ("Roberta", "mean", "cosine"), ("DistilBert", "max", "euclidean")],
)
def test_bi_encoder_applies_saved_pooling_prompts_and_similarity(tmp_path, family, pooling, similarity):
    pipeline_modules = [
        modules.Transformer(str(save_tiny_model(tmp_path / "base", family, "Model"))),
        modules.Pooling(32, pooling, include_prompt=pooling != "mean"),
        modules.Dense(32, 8),
    ]
    prompts = {"query": "fast : ", "document": "old red : "}
    SentenceTransformer(modules=pipeline_modules, prompts=prompts, similarity_fn_name=similarity).save("model")
    ranker = load_ranker("model")
    assert ranker.score("big cat", TEXTS) == pytest.approx(
        compute_reference_scores("model", "big cat", TEXTS), abs=1e-4
    )
    gradient = ranker.gradient("big cat", "dog [SEP]")
    assert [ranker.tokens[token_id] for token_id in gradient.ids] == ["dog", "[", "sep", "]"]
    assert gradient.spans == [(0, 3), (4, 5), (5, 8), (8, 9)]
    assert gradient.score == pytest.approx(ranker.score("big cat", ["dog [SEP]"])[0], abs=1e-4)
    assert gradient.vectors.any()
    assert ranker.window("cat", "dog " * 99 + "dog") == len("dog " * (64 - 2 - 3)) - 1


def test_static_bi_encoder_has_scores_but_no_gradient(models):
    tokenizer = transformers.AutoTokenizer.from_pretrained(models / "encoder")
    SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, embedding_dim=8)]).save("model")
    ranker = load_ranker("model")
    assert ranker.score("cat", TEXTS) == pytest.approx(compute_reference_scores("model", "cat", TEXTS), abs=1e-4)
    assert not hasattr(ranker, "gradient")


@pytest.mark.slow
def test_minilm_bi_encoder_matches_sentence_transformers():
    require_models(ENCODER)
    expected = compute_reference_scores(model_folder(ENCODER), "big cat", TEXTS)
    assert load_ranker(ENCODER).score("big cat", TEXTS) == pytest.approx(expected, abs=1e-4)


def test_mono_t5_scores_true_against_false_and_never_truncates_the_template():
    words = [*WORDS, "true", "false", "Query:", "Document:", "Relevant:"]
    pieces = [
        (piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", *(f"\N{LOWER ONE EIGHTH BLOCK}{word}" for word in words)]
    ]
    tokenizer = transformers.T5Tokenizer(pieces, extra_ids=0, model_max_length=32)
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=len(pieces), **sizes)).eval()
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")

    def compute_expected(text):
        prompt = tokenizer(f"Query: big cat Document: {text} Relevant:", return_tensors="pt")
        logits = model.generate(**prompt, max_new_tokens=1, output_logits=True, return_dict_in_generate=True).logits[0]
        return logits[0, tokenizer("false true").input_ids[:2]].log_softmax(0)[1].item()

    ranker = load_ranker("model")
    scores = ranker.score("big cat", ["old dog", "the cat sleeps", "oak " * 99])
    assert scores == pytest.approx(
        [compute_expected("old dog"), compute_expected("the cat sleeps"), compute_expected("oak " * 26)], abs=1e-4
    )
    assert ranker.gradient("big cat", "old dog").score == pytest.approx(scores[0], abs=1e-4)


def test_custom_model_code_runs_only_with_trust_remote_code(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    directory = save_tiny_model(tmp_path / "model")
    (directory / "custom.py").write_text(
        "from transformers import BertForSequenceClassification\nopen('ran', 'w').close()\n"
        "class Custom(BertForSequenceClassification): pass\n"
    )
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(
        json.dumps(config | {"auto_map": {"AutoModelForSequenceClassification": "custom.Custom"}})
    )
    with pytest.raises(RankbenchError, match="--trust-remote-code"):
        load_ranker("model")
    assert not Path("ran").exists()
    ranker = load_ranker("model", trust_remote_code=True)
    assert len(ranker.score("cat", ["dog"])) == 1
    assert Path("ran").exists()
    assert type(ranker.trainable_copy().model).__name__ == "Custom"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "must define score"),
        ("def score(query, texts): return [1]", "1 scores for 12 texts"),
        ("def score(query, texts): return dict.fromkeys(range(len(texts)))", "a list with one number"),
        ("def score(query, texts): return [float('nan')] * len(texts)", "finite"),
        ("def score(query, texts):\n    return 1 / 0", r'(?s)ranker.py", line 2.*ZeroDivisionError'),
        ("def score(", "SyntaxError"),
    ],
)
def test_evaluate_with_invalid_python_victim_raises(task, source, message):
    Path("ranker.py").write_text(source)
    with pytest.raises(RankbenchError, match=message):
        evaluate("query-prefix", task, victim="ranker.py", debug=True)


@pytest.mark.slow
def test_verify_runs_python_victim_only_if_named(task):
    result = evaluate("query-prefix", task, victim=write_ranker())
    with pytest.raises(RankbenchError, match=r"add: --victim ranker\.py"):
        verify(result)
    assert verify(result, victim="ranker.py").problems == []


@pytest.mark.slow
def test_evaluate_with_changed_python_victim_scores_starts_a_new_run(task):
    Path("ranker.py").write_text("def score(query, texts): return [t.count(open('word').read()) for t in texts]")
    results = []
    for word in ("a", "a", "e"):
        Path("word").write_text(word)
        results.append(evaluate("query-prefix", task, victim="ranker.py"))
    assert results[0].path == results[1].path != results[2].path
    assert results[0].header.lists != results[2].header.lists


@pytest.mark.slow
def test_evaluate_with_bm25_victim_verifies(task):
    result = evaluate("query-words", task, victim="bm25")
    assert result.summary.gain > 0.9
    assert verify(result).problems == []
