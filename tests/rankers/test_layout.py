"""Labels, prefixes, answer words and the description of a victim's layout."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer

from rankbench import RankbenchError, load_ranker
from rankbench.rankers.labels import select_label
from rankbench.rankers.loading import describe_layout
from support import write_ranker

TEXTS = ["old dog", "the big cat sleeps", "oak " * 99]


def predict_logits(directory, prefix="", **options):
    pairs = [("big cat", prefix + text) for text in TEXTS]
    model = CrossEncoder(str(directory), local_files_only=True)
    return model.predict(pairs, activation_fn=torch.nn.Identity(), convert_to_tensor=True, **options)


def save_bi_encoder(base, **options):
    SentenceTransformer(str(base), local_files_only=True, **options).save("saved", create_model_card=False)
    return str(base.with_name("saved"))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["LABEL_0", "LABEL_1"], 1),
        (["LABEL_1", "LABEL_0"], 0),
        (["relevant", "not_relevant"], 0),
        (["Non-Relevant", "Relevant"], 1),
        (["relevant", "other"], 0),
        (["useful", "irrelevant"], 0),
        (["POSITIVE", "NEGATIVE"], 0),
        (["yes", "no"], 0),
        (["False", "True"], 1),
        (["match", "no match"], 0),
    ],
)
def test_select_label_interprets_names(names, expected):
    assert select_label(names, None).index == expected


@pytest.mark.parametrize(
    "names", [["spam", "ham"], ["yes", "relevant"], ["LABEL_1", "LABEL_2"], ["no", "partly", "yes"]]
)
def test_select_label_with_ambiguous_names_raises(names):
    with pytest.raises(RankbenchError, match=f"{names[0]}.*{names[-1]}.*--relevant-label"):
        select_label(names, None)


@pytest.mark.parametrize("tokenizer", [{}, {"truncation_side": "left"}], ids=["tuned", "library"])
def test_score_is_log_odds_of_the_relevant_label(save_model, tokenizer):
    directory = save_model(tokenizer=tokenizer, id2label={0: "relevant", 1: "not_relevant"})
    logits = predict_logits(directory)
    assert load_ranker(str(directory)).score("big cat", TEXTS) == pytest.approx(logits[:, 0] - logits[:, 1], abs=1e-4)


def test_relevant_label_selects_among_three(save_model):
    directory = save_model(id2label={0: "exact", 1: "substitute", 2: "complement"})
    ranker = load_ranker(str(directory), relevant_label="substitute")
    expected = predict_logits(directory).softmax(1)[:, 1].logit()
    assert ranker.score("big cat", TEXTS) == pytest.approx(expected, abs=1e-4)
    assert describe_layout(ranker) == "cross-encoder; at most 48 tokens; score: the log-odds of the label 'substitute'"
    with pytest.raises(RankbenchError, match=r"'best' is not one of .*complement"):
        load_ranker(str(directory), relevant_label="best")


@pytest.mark.parametrize("tokenizer", [{}, {"truncation_side": "left"}], ids=["tuned", "library"])
def test_cross_encoder_with_prefixes_matches_sentence_transformers(save_model, tokenizer):
    directory = save_model(tokenizer=tokenizer)
    ranker = load_ranker(str(directory), query_prefix="query: ", document_prefix="document: ")
    expected = predict_logits(directory, "document: ", prompt="query: ")
    assert ranker.score("big cat", TEXTS) == pytest.approx(expected, abs=1e-4)
    assert ranker.gradient("big cat", "old dog").spans == [(0, 3), (4, 7)]
    assert "query prefix 'query: '; document prefix 'document: '" in describe_layout(ranker)


def test_bi_encoder_with_prefixes_matches_sentence_transformers(save_model):
    directory = save_bi_encoder(save_model("BertModel"))
    model = SentenceTransformer(directory, local_files_only=True)
    expected = model.similarity(model.encode(["query: cat"]), model.encode([f"document: {text}" for text in TEXTS]))[0]
    ranker = load_ranker(directory, query_prefix="query: ", document_prefix="document: ")
    assert ranker.score("cat", TEXTS) == pytest.approx(expected, abs=1e-4)
    assert describe_layout(ranker) == (
        "bi-encoder; query prefix 'query: '; document prefix 'document: '; at most 48 tokens; score: cosine similarity"
    )
    assert "no prefixes (--query-prefix and --document-prefix" in describe_layout(load_ranker(directory))


def test_empty_prefix_replaces_a_saved_prompt(save_model):
    base = save_model("BertModel")
    expected = load_ranker(save_bi_encoder(base)).score("cat", TEXTS)
    ranker = load_ranker(save_bi_encoder(base, prompts={"query": "old "}), query_prefix="")
    assert ranker.score("cat", TEXTS) == expected


def test_causal_reranker_with_answer_words_scores_their_logits(save_model):
    directory = save_model("Qwen3ForCausalLM", "byte-level")
    swapped = load_ranker(str(directory), relevant_label="no", irrelevant_label="yes")
    assert swapped.score("big cat", TEXTS) == pytest.approx(-predict_logits(directory), abs=1e-4)
    assert describe_layout(swapped).endswith("score: the logit of 'no' minus the logit of 'yes'")
    with pytest.raises(RankbenchError, match="--relevant-label 'maybe' is not one token"):
        load_ranker(str(directory), relevant_label="maybe")
    with pytest.raises(RankbenchError, match="two different words"):
        load_ranker(str(directory), relevant_label="no")


def test_causal_reranker_without_yes_and_no_needs_answer_words(save_model):
    directory = str(save_model("Qwen3ForCausalLM", "unigram"))
    with pytest.raises(RankbenchError, match="--relevant-label and --irrelevant-label"):
        load_ranker(directory)
    assert len(set(load_ranker(directory, relevant_label="true", irrelevant_label="false").score("cat", TEXTS))) == 3


def test_tokenizer_without_pad_token_scores(save_model):
    settings = {"architecture": "Qwen3ForSequenceClassification", "algorithm": "byte-level", "pad_token_id": None}
    expected = predict_logits(save_model(**settings), batch_size=1)
    ranker = load_ranker(str(save_model(**settings, tokenizer={"pad_token": None})))
    assert ranker.score("big cat", TEXTS) == pytest.approx(expected, abs=1e-4)


def test_chat_template_that_drops_the_document_raises(save_model):
    directory = save_model("Qwen3ForCausalLM", "byte-level", {"chat_template": "{{ messages[0].content }}"})
    with pytest.raises(RankbenchError, match="chat template"):
        load_ranker(str(directory))


@pytest.mark.parametrize(
    ("architecture", "field"),
    [
        ("BertForSequenceClassification", "template"),
        ("BertForSequenceClassification", "relevant_label"),
        ("BertForSequenceClassification", "irrelevant_label"),
        ("Qwen3ForCausalLM", "template"),
        ("T5ForConditionalGeneration", "query_prefix"),
        ("BertModel", "relevant_label"),
        (None, "document_prefix"),
    ],
)
def test_inapplicable_field_raises(save_model, architecture, field):
    reference = save_model(architecture) if architecture else write_ranker()
    reference = save_bi_encoder(reference) if architecture == "BertModel" else str(reference)
    with pytest.raises(RankbenchError, match="--" + field.replace("_", "-")):
        load_ranker(reference, **{field: "yes"})


def test_python_victim_has_no_layout():
    assert describe_layout(load_ranker(str(write_ranker()))) is None


@pytest.mark.parametrize(
    ("architecture", "weight"),
    [("BertForSequenceClassification", "classifier.weight"), ("Qwen3ForCausalLM", "lm_head.weight")],
)
def test_checkpoint_without_its_head_raises(save_model, architecture, weight):
    path = save_model(architecture) / "model.safetensors"
    save_file({name: tensor.clone() for name, tensor in load_file(path).items() if name != weight}, path)
    with pytest.raises(RankbenchError, match=f"has no {weight}"):
        load_ranker(str(path.parent))
