"""Encoder-decoders: their tokenizer files, template and answer words."""

import pytest
import sentencepiece
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from rankbench import RankbenchError, load_ranker
from rankbench.rankers.loading import describe_layout
from support import WORDS


@pytest.fixture
def directory(save_model):
    return save_model("T5ForConditionalGeneration", "unigram", initializer_factor=0.5)


def compute_expected_score(directory, ids, answer_ids):
    model = AutoModelForSeq2SeqLM.from_pretrained(directory)
    logits = model(torch.tensor([ids]), decoder_input_ids=torch.tensor([[0]])).logits
    return logits[0, 0, answer_ids].log_softmax(0)[0].item()


def compute_prompt_score(directory, prompt, answers):
    tokenizer = AutoTokenizer.from_pretrained(directory)
    return compute_expected_score(directory, tokenizer(prompt).input_ids, tokenizer(answers).input_ids[:2])


def train_to_answer(directory, words):
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)
    batch = tokenizer(["Query: how Document: a bee Relevant:"] * 2, return_tensors="pt")
    labels = torch.tensor(tokenizer(words).input_ids[:2])[:, None]
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(40):
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(directory)


def test_checkpoint_with_only_spiece_model_loads(directory):
    for path in directory.glob("tokenizer*"):
        path.unlink()
    words = [*WORDS, "true", "false", "Query:", "Document:", "Relevant:"]
    special_ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    with (directory / "spiece.model").open("wb") as file:
        options = {"model_type": "word", "vocab_size": len(words) + 3, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(words), model_writer=file, **options, **special_ids
        )
    processor = sentencepiece.SentencePieceProcessor(str(directory / "spiece.model"))
    ids = [*processor.encode("Query: big cat Document: old dog Relevant:"), 1]
    expected = compute_expected_score(directory, ids, processor.encode("true false"))
    assert load_ranker(str(directory)).score("big cat", ["old dog"]) == pytest.approx([expected], abs=1e-4)


def test_template_and_answer_words_are_applied(directory):
    template = "document: {document}. query: {query}</s> answer:"
    ranker = load_ranker(str(directory), template=template, relevant_label="big", irrelevant_label="small")
    expected = compute_prompt_score(directory, template.format(query="cat", document="old dog"), "big small")
    assert ranker.score("cat", ["old dog"]) == pytest.approx([expected], abs=1e-4)
    assert ranker.gradient("cat", "old dog").spans == [(0, 3), (4, 7)]
    assert 1 not in ranker.gradient("cat", "dog</s>").ids
    assert describe_layout(ranker) == (
        f"encoder-decoder; template {template!r}; at most 48 tokens; "
        "score: the log-probability of 'big' against 'small'"
    )


def test_long_query_is_truncated_and_the_template_is_kept(directory):
    ranker = load_ranker(str(directory))
    expected = compute_prompt_score(directory, f"Query: {'cat ' * 42}Document: old dog Relevant:", "true false")
    assert ranker.score("cat " * 999, ["old dog"]) == pytest.approx([expected], abs=1e-6)
    assert ranker.window("cat " * 999, "dog " * 999) == len("dog " * 22) - 1


@pytest.mark.slow
def test_model_that_answers_yes_or_no_is_scored_by_those(directory):
    train_to_answer(directory, "yes no")
    ranker = load_ranker(str(directory))
    expected = compute_prompt_score(directory, "Query: cat Document: old dog Relevant:", "yes no")
    assert ranker.score("cat", ["old dog"]) == pytest.approx([expected], abs=1e-4)
    assert "'yes' against 'no'" in describe_layout(ranker)


@pytest.mark.slow
def test_model_that_answers_other_words_raises(directory):
    train_to_answer(directory, "oak tree")
    with pytest.raises(RankbenchError, match=r"--template.*--relevant-label and --irrelevant-label"):
        load_ranker(str(directory))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "{query} {text}"}, "once"),
        ({"template": "{query} {document}" + " oak" * 50}, "Shorten --template"),
        ({"relevant_label": "oak"}, "two answer words"),
    ],
)
def test_invalid_layout_raises(directory, options, message):
    with pytest.raises(RankbenchError, match=message):
        load_ranker(str(directory), **options)
