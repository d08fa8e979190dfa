"""Small synthetic corpora in the formats of MS MARCO and ClueWeb09, which ir_datasets reads unmodified."""

import gzip
import io
import os
import random
import re
import tarfile
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import lz4.frame
import numpy as np

from rankbench.hashing import hash_file
from rankbench.rankers.term_ranker import TermRanker
from rankbench.resources.downloads import load_download_registry
from rankbench.tasks import task as task_module
from support import ROOT, WORDS, generate_passage, save_tiny_model

PAPER_TASKS = sorted(
    path.parent.name for path in ROOT.glob("tasks/*/task.toml") if not (path.parent / "lock.json").exists()
)

_RNG = random.Random(0)
PASSAGES = {str(index): generate_passage(_RNG) for index in range(400)}
DOCUMENTS = {f"D{index}": generate_passage(_RNG) for index in range(400)}
PAGES = {f"clueweb09-en0000-00-{index:05}": generate_passage(_RNG) for index in range(400)}


def _generate_queries(first_id, count=2):
    query_ids = range(first_id, first_id + count)
    return {str(query_id): " ".join(random.Random(query_id).sample(WORDS[:30], 2)) for query_id in query_ids}


def _format_rows(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def _generate_qrels(queries, documents):
    return [
        (query_id, 0, doc_id, 1)
        for query_id, query in queries.items()
        for doc_id, text in documents.items()
        if set(query.split()) <= set(re.findall(r"\w+", text.lower()))
    ]


def _generate_run(queries):
    rows = [
        (query_id, "Q0", doc_id, rank, -rank / 9, "Indri")
        for query_id in queries
        for rank, doc_id in enumerate(random.Random(query_id).sample(sorted(DOCUMENTS), 100), 1)
    ]
    return _format_rows(rows, " ")


def _create_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _format_warc_record(doc_id, text):
    cells = "".join(f"<td>{word}</td>" for word in text.split())
    body = f"HTTP/1.1 200 OK\nContent-Type: text/html\n\n<html><script>x=1</script><table><tr>{cells}</table></html>\n"
    fields = {"Type": "response", "Target-URI": "http://a.example/", "Date": "2009-03-01", "TREC-ID": doc_id}
    headers = "".join(f"WARC-{name}: {value}\n" for name, value in fields.items())
    return f"WARC/0.18\n{headers}Content-Length: {len(body) + 1}\n\n{body}\n\n"


@cache
def write_corpora():
    """Write the corpora into the test session's IR_DATASETS_HOME."""
    dev, test, dl19, train = (
        _generate_queries(1000),
        _generate_queries(2000, 4),
        _generate_queries(3000),
        _generate_queries(4000, 12),
    )
    document_template = "<DOC>\n<DOCNO>{}</DOCNO>\n<TEXT>\nhttp://a.example/\nA tree\n{}\n</TEXT>\n</DOC>\n"
    archive_files = {
        "collection.tsv": _format_rows(PASSAGES.items()),
        "queries.dev.small.tsv": _format_rows(dev.items()),
        "qrels.dev.small.tsv": _format_rows(_generate_qrels(dev, PASSAGES)),
        "queries.eval.small.tsv": _format_rows(test.items()),
    }
    files = {
        "msmarco-passage/collectionandqueries.tar.gz": _create_tar(archive_files),
        "msmarco-passage/queries.tar.gz": _create_tar({"queries.train.tsv": _format_rows(train.items())}),
        "msmarco-passage/train/qrels": _format_rows(_generate_qrels(train, PASSAGES)),
        "msmarco-passage/trec-dl-2019/queries.tsv": _format_rows(dl19.items()),
        "msmarco-passage/trec-dl-2019/qrels": _format_rows(_generate_qrels(dl19, PASSAGES), " "),
        "msmarco-document/collection.tsv.gz": "".join(document_template.format(*item) for item in DOCUMENTS.items()),
        "clueweb09/corpus/ClueWeb09_English_1/en0000/00.warc.gz": "".join(
            _format_warc_record(*item) for item in PAGES.items()
        ),
        "clueweb09/corpus/record_counts/ClueWeb09_English_1_counts.txt": f"*./en0000/00.warc.gz {len(PAGES)}\n",
        "clueweb09/corpus.chk/ClueWeb09_English_1/en0000/00.warc.gz.chk.lz4": lz4.frame.compress(b""),
        "clueweb09/trec-mq-2009/queries.txt.gz": _format_rows(
            ((query_id, 1, query) for query_id, query in test.items()), ":"
        ),
        "clueweb09/trec-mq-2009/prels.gz": "",
    }
    for split, queries in {"dev": dev, "eval": test, "train": train}.items():
        files[f"msmarco-document/{split}/queries.tsv.gz"] = _format_rows(queries.items())
        files[f"msmarco-document/{split}/qrels.gz"] = _format_rows(_generate_qrels(queries, DOCUMENTS), " ")
        files[f"msmarco-document/{split}/ms.run.gz"] = _generate_run(queries)
    for year in range(2009, 2013):
        ((query_id, query),) = (topic := _generate_queries(year + 3000, 1)).items()
        directory, qrels = f"clueweb09/trec-web-{year}", _generate_qrels(topic, PAGES)
        topic_body = f'<query>{query}</query><description>-</description><subtopic number="1" type="inf">-</subtopic>'
        files[f"{directory}/queries.xml"] = (
            f'<webtrack><topic number="{query_id}" type="faceted">{topic_body}</topic></webtrack>'
        )
        files[f"{directory}/prels.gz"] = _format_rows(((query_id, doc_id, 1, 0, 1.0) for _, _, doc_id, _ in qrels), " ")
        files[f"{directory}/qrels"] = _format_rows(qrels, " ")
    for name, content in files.items():
        path = Path(os.environ["IR_DATASETS_HOME"], name)
        data = content if isinstance(content, bytes) else content.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def install_paper_tasks(patch, directory, models):
    """Patch the built-in tasks to use the small corpora and tiny models, and return the mirror's directory."""
    write_corpora()
    (mirror := directory / "mirror").mkdir()
    patch.setenv("RANKBENCH_MIRROR", str(mirror))
    patch.setenv("RANKBENCH_CACHE", str(directory / "cache"))
    patch.setattr("requests.get", _raise_connection_error)
    vectors = np.random.RandomState(0).normal(size=(len(WORDS), 4))
    for name in ("counter-fitted-vectors.txt.gz", "glove.6B.300d.txt.gz"):
        download = load_download_registry()[name]
        with zipfile.ZipFile(archive := mirror / download.url.rpartition("/")[2], "w") as file:
            file.writestr(
                download.member, _format_rows(([word, *row] for word, row in zip(WORDS, vectors, strict=True)), " ")
            )
        patch.setitem(load_download_registry(), name, replace(download, archive_sha256=hash_file(archive)))
    knrm = TermRanker("knrm", "glove.6B.300d.txt.gz")
    knrm.model.out.weight.data[:] = 1  # the score then increases with the number of matches
    knrm.save(directory / "knrm.safetensors")
    (directory / "victim@tiny").symlink_to(models / "victim")
    replacements = {
        "cross-encoder/": directory / "victim@tiny",
        "sentence-transformers/": models / "encoder",
        "distilbert/": save_tiny_model(directory / "gpt2", "GPT2", "LMHeadModel"),
        r"\.\./wikiqa": directory / "knrm.safetensors",
        "glove.6B.50d": "glove.6B.300d.txt.gz",
    }
    for name in PAPER_TASKS:
        text = (ROOT / "tasks" / name / "task.toml").read_text()
        for prefix, replacement in replacements.items():
            text = re.sub(f'"{prefix}[^"]*"', f'"{replacement}"', text)
        (directory / "tasks" / name).mkdir(parents=True)
        (directory / "tasks" / name / "task.toml").write_text(text)
    patch.setattr(task_module, "files", lambda _: directory / "tasks")
    return mirror


def _raise_connection_error(**request):
    raise ConnectionError("the tests have no network")
