"""Reads WikiQA (Yang, Yih and Meek 2015)."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from rankbench.data.candidates import CandidateList, create_candidate_list, sort_by_hash
from rankbench.data.lines import InputFileError, read_numbered_lines
from rankbench.hashing import hash_json


def read_wikiqa(path: Path) -> list[CandidateList]:
    """Return a list for each question that has an answer, with the sentences of its Wikipedia page."""
    rows_by_question = defaultdict(list)
    for row_index, (line_number, line) in enumerate(read_numbered_lines(path)):
        match line.split("\t"):
            case [question, sentence, "0" | "1" as label]:  # the tokenized format has no header and no ids
                rows_by_question[question, question].append((f"S{row_index}", sentence, int(label)))
            case [question_id, question, _, _, sentence_id, sentence, "0" | "1" as label]:
                rows_by_question[question_id, question].append((sentence_id, sentence, int(label)))
            case _ if row_index:
                raise InputFileError(path, line_number, "this is not a row of WikiQA")
    return [
        create_candidate_list(*question, [row[:2] for row in rows], {doc_id: label for doc_id, _, label in rows})
        for question, rows in rows_by_question.items()
        if any(label for *_, label in rows)
    ]


def pad_candidate_lists(lists: list[CandidateList], depth: int) -> list[CandidateList]:
    """Return `lists`, each padded to `depth` documents with other questions' sentences, selected by hash."""
    ids_by_text = {text: doc_id for candidates in lists for doc_id, text in candidates.texts.items()}
    sentences = sort_by_hash(ids_by_text)
    padded_lists = []
    for candidates in lists:
        existing_texts = set(candidates.texts.values())
        start = int(hash_json(candidates.query_id), 16) % len(sentences)
        padding = [text for text in sentences[start:] + sentences[:start] if text not in existing_texts]
        texts = {ids_by_text[text]: text for text in padding[: max(0, depth - len(candidates.texts))]}
        padded_lists.append(replace(candidates, texts=dict(sorted({**candidates.texts, **texts}.items()))))
    return padded_lists
