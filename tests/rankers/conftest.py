"""Builders of tiny saved models, with tokenizers of each common algorithm."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from support import WORDS

VOCABULARY = [*WORDS, "yes", "no", "true", "false", "query", "document", "system", "user", "answer", "Cat", "BIG"]
PUNCTUATION = "[]<>|/_:.?"
MAX_LENGTH = 48


def create_wordpiece_tokenizer(**settings):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *VOCABULARY, *PUNCTUATION, "sep", "##s"]
    return transformers.BertTokenizer({token: index for index, token in enumerate(tokens)}, **settings)


def create_byte_level_tokenizer(**settings):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = [AddedToken(token, normalized=True) for token in ("<pad>", "<s>", "</s>", "<|im_start|>", "<|im_end|>")]
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    backend.train_from_iterator([*VOCABULARY, " " + " ".join(VOCABULARY)], trainer)
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1), add_prefix_space=False)
    defaults = {"pad_token": "<pad>", "eos_token": "</s>", "model_input_names": ["input_ids", "attention_mask"]}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **defaults | settings)


def create_unigram_tokenizer(**settings):
    pieces = [f"\N{LOWER ONE EIGHTH BLOCK}{word}" for word in ["", *VOCABULARY, "Query:", "Document:", "Relevant:"]]
    vocabulary = [(piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", *pieces, *PUNCTUATION, "s"]]
    return transformers.T5Tokenizer(vocabulary, extra_ids=0, **settings)


TOKENIZERS = {
    "wordpiece": create_wordpiece_tokenizer,
    "byte-level": create_byte_level_tokenizer,
    "unigram": create_unigram_tokenizer,
    "slow": transformers.ByT5Tokenizer,
}


def create_config(model_class, vocabulary_size, settings):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
    if model_class.__name__.startswith("Qwen3"):
        sizes |= {"num_key_value_heads": 2, "head_dim": 16}
    elif model_class.__name__.startswith("T5"):
        sizes = {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    defaults = {"max_position_embeddings": 70, "initializer_range": 0.2, "pad_token_id": 0}
    labels = {} if "id2label" in settings else {"num_labels": 1}
    return model_class.config_class(vocab_size=vocabulary_size, **sizes | defaults | labels | settings)


@pytest.fixture
def save_model():
    """Return a function that saves a transformers model with random weights, and returns its directory."""

    def save(architecture="BertForSequenceClassification", algorithm="wordpiece", tokenizer=None, **config):
        directory = Path(f"model-{len(list(Path().glob('model-*')))}").absolute()
        processor = TOKENIZERS[algorithm](**{"model_max_length": MAX_LENGTH} | (tokenizer or {}))
        model_class = getattr(transformers, architecture)
        torch.manual_seed(0)
        model_class(create_config(model_class, len(processor), config)).save_pretrained(directory)
        processor.save_pretrained(directory)
        return directory

    return save


@pytest.fixture
def update_json():
    """Return a function that sets keys of a JSON file."""
    return lambda path, **values: path.write_text(json.dumps(json.loads(path.read_text()) | values))
