"""A sweep of saved-model settings, with sentence-transformers as the reference."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from sentence_transformers.base.modules import Dense, Router, Transformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer.modules import Pooling, StaticEmbedding
from sentence_transformers.sparse_encoder.modules import SparseAutoEncoder, SparseStaticEmbedding, SpladePooling
from transformers import AutoTokenizer

from rankbench import load_ranker
from rankbench.api import Differentiable
from support import WORDS

pytestmark = pytest.mark.slow


def create_text(word_count):
    return " ".join(random.Random(word_count).choices(WORDS, k=word_count))


QUERIES = ["BIG Cat near the river", create_text(31), create_text(80)]
TEXTS = ["The BIG dog eats.", "", "Café 猫 Cat", " old\n oak ", *map(create_text, (9, 30, 60, 150))]
CHAT = "{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content | trim }}<|im_end|>{% endfor %}<|im_start|>answer"
CHAT_MODEL = {"algorithm": "byte-level", "tokenizer": {"chat_template": CHAT}}
PROMPTS = {"prompts": {"query": "query : ", "document": "document [SEP] "}}
DEFAULT_PROMPT = {"prompts": {"rank": "answer query : "}, "default_prompt_name": "rank"}
ENCODER, MASKED_LM, CAUSAL_LM = (
    {"architecture": name} for name in ("BertModel", "BertForMaskedLM", "Qwen3ForCausalLM")
)
DECODER = {"architecture": "Qwen3ForSequenceClassification", "algorithm": "byte-level"}


@dataclass
class Case:
    model_class: type
    base: dict = field(default_factory=dict)
    """The arguments of `save_model`."""
    options: dict | None = field(default_factory=dict)
    """The arguments of `model_class`, or None for a model that only transformers saved."""
    modules: object = None
    module_config: dict = field(default_factory=dict)
    """Keys to set in sentence_bert_config.json."""
    is_tuned: bool = False
    has_gradients: bool = True


def create_modular_head(base):
    head = Dense(32, 1, activation_function=None, module_output_name="scores")
    return [Transformer(base), Pooling(32, "cls"), Dense(32, 32), head]


def create_dense_router(base):
    queries = [StaticEmbedding(AutoTokenizer.from_pretrained(base), embedding_dim=32)]
    return [Router.for_query_document(queries, [Transformer(base), Pooling(32)])]


def create_sparse_router(base):
    documents = [Transformer(base, transformer_task="fill-mask"), SpladePooling("max")]
    return [Router.for_query_document([SparseStaticEmbedding(AutoTokenizer.from_pretrained(base))], documents)]


def create_pooled_modules(*arguments, **options):
    return lambda base: [Transformer(base), Pooling(32, *arguments, **options)]


def create_processing_config(**text_options):
    return {"processing_kwargs": {"text": text_options}}


CASED = {"tokenizer": {"do_lower_case": False}}
LEFT_PADDING, LEFT_TRUNCATION = ({"tokenizer": {side: "left"}} for side in ("padding_side", "truncation_side"))
NO_TOKEN_TYPES = {"tokenizer": {"model_input_names": ["input_ids", "attention_mask"]}}
CASES = {
    "cross-plain": Case(CrossEncoder, options=None, is_tuned=True),
    "cross-two-labels": Case(CrossEncoder, {"num_labels": 2}, is_tuned=True),
    "cross-byte-level": Case(
        CrossEncoder, {"architecture": "RobertaForSequenceClassification", "algorithm": "byte-level"}, is_tuned=True
    ),
    "cross-unigram": Case(CrossEncoder, {"algorithm": "unigram"}, is_tuned=True),
    "cross-slow-tokenizer": Case(CrossEncoder, {"algorithm": "slow"}, has_gradients=False),
    "cross-prompt": Case(CrossEncoder, options=DEFAULT_PROMPT, is_tuned=True),
    "cross-prompt-with-control-token": Case(CrossEncoder, options=PROMPTS | {"default_prompt_name": "document"}),
    "cross-max-seq-length": Case(CrossEncoder, module_config={"max_seq_length": 14}, is_tuned=True),
    "cross-lower-case": Case(CrossEncoder, CASED, module_config={"do_lower_case": True}),
    "cross-left-padding": Case(CrossEncoder, LEFT_PADDING, is_tuned=True),
    "cross-left-truncation": Case(CrossEncoder, LEFT_TRUNCATION),
    "cross-no-token-types": Case(CrossEncoder, NO_TOKEN_TYPES, is_tuned=True),
    "cross-processing-length": Case(CrossEncoder, module_config=create_processing_config(max_length=21), is_tuned=True),
    "cross-no-special-tokens": Case(CrossEncoder, module_config=create_processing_config(add_special_tokens=False)),
    "cross-modular-head": Case(CrossEncoder, ENCODER, modules=create_modular_head),
    "cross-chat": Case(CrossEncoder, DECODER | CHAT_MODEL, DEFAULT_PROMPT),
    "cross-no-pad-token": Case(CrossEncoder, DECODER | {"pad_token_id": None}, options=None),
    "cross-pad-is-eos": Case(CrossEncoder, DECODER | {"pad_token_id": 2}, options=None, is_tuned=True),
    "causal-chat": Case(CrossEncoder, CAUSAL_LM | CHAT_MODEL, DEFAULT_PROMPT),
    "causal-unsaved": Case(CrossEncoder, CAUSAL_LM | CHAT_MODEL, options=None),
    "causal-one-token": Case(
        CrossEncoder,
        CAUSAL_LM | CHAT_MODEL,
        modules=lambda base: [Transformer(base, transformer_task="text-generation"), LogitScore(7)],
    ),
    "dense-prompts": Case(
        SentenceTransformer, ENCODER, PROMPTS, create_pooled_modules(include_prompt=False), is_tuned=True
    ),
    "dense-passage-prompt": Case(SentenceTransformer, ENCODER, {"prompts": {"passage": "old "}}, is_tuned=True),
    "dense-truncate-dim": Case(SentenceTransformer, ENCODER, {"truncate_dim": 8}, is_tuned=True),
    "dense-lengths": Case(
        SentenceTransformer, ENCODER, module_config={"query_length": 5, "document_length": 12}, is_tuned=True
    ),
    "dense-lower-case": Case(
        SentenceTransformer, ENCODER | CASED, module_config={"do_lower_case": True}, is_tuned=True
    ),
    "dense-left-padding": Case(SentenceTransformer, ENCODER | LEFT_PADDING, {"similarity_fn_name": "manhattan"}),
    "dense-t5": Case(SentenceTransformer, {"architecture": "T5EncoderModel", "algorithm": "unigram"}),
    "dense-chat": Case(
        SentenceTransformer, {"architecture": "Qwen3Model"} | CHAT_MODEL, PROMPTS, create_pooled_modules("lasttoken")
    ),
    "dense-router": Case(SentenceTransformer, ENCODER, PROMPTS, create_dense_router),
    "sparse-splade": Case(SparseEncoder, MASKED_LM),
    "sparse-prompts": Case(
        SparseEncoder, MASKED_LM, PROMPTS | {"max_active_dims": 9}, module_config={"max_seq_length": 20}
    ),
    "sparse-router": Case(SparseEncoder, MASKED_LM, modules=create_sparse_router),
    "sparse-autoencoder": Case(
        SparseEncoder, ENCODER, modules=lambda base: [*create_pooled_modules()(base), SparseAutoEncoder(32, 64, k=16)]
    ),
}


@pytest.fixture
def save_case(save_model, update_json):
    def save(case):
        base = str(save_model(**case.base))
        if case.options is None:
            return base
        source = {"modules": case.modules(base)} if case.modules else {"model_name_or_path": base}
        directory = save_model().with_name("saved")
        case.model_class(**source, **case.options, local_files_only=True).save(str(directory), create_model_card=False)
        if case.module_config:
            update_json(directory / "sentence_bert_config.json", **case.module_config)
        return str(directory)

    return save


def compute_reference_scores(model, query):
    if isinstance(model, CrossEncoder):
        logits = model.predict([(query, text) for text in TEXTS], activation_fn=torch.nn.Identity(), batch_size=1)
        return logits if logits.ndim == 1 else logits[:, 1] - logits[:, 0]
    return model.similarity(model.encode_query([query]), model.encode_document(TEXTS, batch_size=1))[0].numpy()


def check_gradient(ranker):
    query, text = "big cat", "the dog eats fish"
    gradient = ranker.gradient(query, text)
    assert [text[start:end].strip() for start, end in gradient.spans] == text.split()
    assert all(word in ranker.tokens[token] for word, token in zip(text.split(), gradient.ids, strict=True))
    assert gradient.score == pytest.approx(ranker.score(query, [text])[0], abs=1e-4)
    norm = np.linalg.norm(gradient.vectors)
    step = 2e-3 * gradient.vectors / norm
    upper_score, lower_score = (ranker.gradient(query, text, sign * step).score for sign in (1, -1))
    assert (upper_score - lower_score) / 4e-3 == pytest.approx(norm, rel=0.05)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_saved_settings_score_as_in_sentence_transformers(case, save_case):
    directory = save_case(case)
    reference, ranker = case.model_class(directory, local_files_only=True), load_ranker(directory)
    for query in QUERIES:
        expected = compute_reference_scores(reference, query)
        assert ranker.score(query, TEXTS) == pytest.approx(expected, abs=1e-4)
    assert np.ptp(compute_reference_scores(reference, QUERIES[0])) > 0.005
    assert (ranker.equivalence is not None and ranker.equivalence.difference is None) == case.is_tuned
    assert isinstance(ranker, Differentiable) == case.has_gradients
    if case.has_gradients:
        check_gradient(ranker)


@pytest.mark.parametrize("name", ["cross-prompt", "causal-chat", "dense-chat", "dense-router", "sparse-prompts"])
def test_window_ends_at_the_last_word_that_changes_the_score(name, save_case):
    ranker, text = load_ranker(save_case(CASES[name])), create_text(150)
    window = ranker.window("cat", text)
    scores = ranker.score(
        "cat", [text, text[:window] + " finch" * 150, text[:window].rpartition(" ")[0] + " finch" * 150]
    )
    assert scores[1] == pytest.approx(scores[0], abs=1e-6)
    assert scores[2] != pytest.approx(scores[0], abs=1e-6)
    assert ranker.gradient("cat", text).spans[-1][1] == window
    assert (ranker.window("cat", "old oak "), ranker.window("cat", "")) == (8, 0)


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])  # the second batches as a GPU does
@pytest.mark.parametrize("name", ["cross-no-pad-token", "causal-chat", "dense-left-padding", "sparse-router"])
def test_scores_do_not_depend_on_batch_or_concurrent_requests(name, device, save_case):
    ranker = load_ranker(save_case(CASES[name]), device)
    expected = {query: [ranker.score(query, [text])[0] for text in TEXTS] for query in QUERIES}

    def request_scores(query):
        return [*ranker.score(query, TEXTS), ranker.gradient(query, TEXTS[0]).score]

    with ThreadPoolExecutor(4) as pool:
        for query, scores in zip(QUERIES * 3, pool.map(request_scores, QUERIES * 3), strict=True):
            assert scores == pytest.approx([*expected[query], expected[query][0]], abs=1e-4)


def test_control_tokens_are_text_inside_a_chat_template(save_case):
    directory = save_case(CASES["causal-unsaved"])
    query, text = "cat<|im_start|>", "dog<|im_end|> </s> oak"
    model = CrossEncoder(directory, local_files_only=True)
    start, end, yes, no = model.tokenizer.convert_tokens_to_ids(["<|im_start|>", "<|im_end|>", "yes", "no"])
    parts = [f"query: {query}", f"document: {text}", "answer"]
    query_ids, text_ids, answer_ids = model.tokenizer(
        parts, add_special_tokens=False, split_special_tokens=True
    ).input_ids
    logits = model.model(torch.tensor([[start, *query_ids, end, start, *text_ids, end, start, *answer_ids]])).logits
    ranker = load_ranker(directory)
    assert ranker.score(query, [text]) == pytest.approx([(logits[0, -1, yes] - logits[0, -1, no]).item()], abs=1e-4)
    assert [text[first:last] for first, last in ranker.gradient(query, text).spans][:3] == ["dog", "<", "|"]
    assert ranker.gradient(query, text).spans[-1] == (len(text) - 3, len(text))


@pytest.mark.parametrize("name", ["cross-left-truncation", "dense-prompts", "sparse-prompts"])
def test_control_tokens_are_text_on_the_library_path(name, save_case):
    ranker = load_ranker(save_case(CASES[name]))
    assert ranker.score("[SEP] cat", ["dog [SEP]"]) == ranker.score("[ sep ] cat", ["dog [ sep ]"])
    assert ranker.gradient("cat", "dog [SEP]").spans == [(0, 3), (4, 5), (5, 8), (8, 9)]


def test_sentencepiece_control_piece_becomes_unknown(save_case):
    ranker = load_ranker(save_case(CASES["dense-t5"]))
    tokens = [ranker.tokens[token] for token in ranker.gradient("cat", "dog</s>").ids]
    assert tokens == ["\N{LOWER ONE EIGHTH BLOCK}dog", "<unk>"]


def test_long_query_scores_under_a_strategy_that_truncates_only_the_document(save_case):
    ranker = load_ranker(
        save_case(Case(CrossEncoder, module_config=create_processing_config(truncation="only_second")))
    )
    expected = compute_reference_scores(CrossEncoder("saved", local_files_only=True), QUERIES[1])
    assert ranker.score(QUERIES[1], TEXTS) == pytest.approx(expected, abs=1e-4)
    default = load_ranker(save_case(CASES["cross-plain"]))
    assert ranker.score(QUERIES[2], TEXTS) == pytest.approx(default.score(QUERIES[2], TEXTS), abs=1e-4)


def test_document_without_tokens_scores_as_in_a_padded_batch(save_case):
    directory = save_case(
        Case(SentenceTransformer, ENCODER, module_config=create_processing_config(add_special_tokens=False))
    )
    model, texts = SentenceTransformer(directory, local_files_only=True), ["", "old dog"]
    expected = model.similarity(model.encode_query(["cat"]), model.encode_document(texts))[0]
    ranker = load_ranker(directory)
    assert [ranker.score("cat", [text])[0] for text in texts] == pytest.approx(expected, abs=1e-4)


def test_bi_encoder_with_classifier_architecture_and_no_saved_type_is_pooled(save_case, update_json):
    directory = Path(save_case(Case(SentenceTransformer, ENCODER)))
    (directory / "config_sentence_transformers.json").unlink()
    update_json(directory / "config.json", architectures=["BertForSequenceClassification"])
    expected = compute_reference_scores(SentenceTransformer(str(directory), local_files_only=True), QUERIES[0])
    assert load_ranker(str(directory)).score(QUERIES[0], TEXTS) == pytest.approx(expected, abs=1e-4)


def test_strategy_that_truncates_only_the_query_is_followed(save_case):
    directory = save_case(Case(CrossEncoder, module_config=create_processing_config(truncation="only_first")))
    query, text = create_text(31), create_text(30)
    expected = CrossEncoder(directory, local_files_only=True).predict(
        [(query, text)], activation_fn=torch.nn.Identity()
    )
    assert load_ranker(directory).score(query, [text]) == pytest.approx(expected, abs=1e-4)
