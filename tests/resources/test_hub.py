"""Downloading a model from a local fake of the Hugging Face hub."""

import hashlib
import http.server
import json
import threading
from pathlib import Path

import pytest
from huggingface_hub import constants, errors, hf_api, hf_hub_download

from rankbench import RankbenchError
from rankbench.rankers.loading import find_ranker
from rankbench.resources.cache import set_writable
from rankbench.resources.models import model_folder

REVISION = "a" * 40
PINNED_REFERENCE = f"org/small@{REVISION}"
MODULES = [{"type": "sentence_transformers.Module", "path": path} for path in ("", "heads/dense")]
REQUIRED_FILES = {
    "config.json": "{}",
    "modules.json": json.dumps(MODULES),
    "tokenizer.json": "{}",
    "chat_template.jinja": "template",
    "model.safetensors": "weights",
    "heads/dense/pytorch_model.bin": "weights",
    "document_0_Transformer/model.safetensors": "weights",
    "1_Router/query_0_Transformer/config.json": "{}",
    "1_Router/query_0_Transformer/additional_chat_templates/rank.jinja": "template",
}
UNNEEDED_FILES = [
    "pytorch_model.bin",
    "model.fp16.safetensors",
    "tf_model.h5",
    "onnx/config.json",
    "openvino/openvino_model.bin",
    "document_0_Transformer/onnx/model.onnx",
    "checkpoint-500/model.safetensors",
    "checkpoint-500/1_Pooling/config.json",
]


class HubRequestHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        files, status = self.server.files, 200
        self.server.requests.append(self.path)
        if "/tree/" in self.path:
            text = json.dumps(
                [{"type": "file", "path": name, "size": len(files[name]), "oid": REVISION} for name in files]
            )
        elif self.path.startswith("/api/"):
            text = json.dumps({"id": "org/small", "sha": REVISION})
        else:
            name = self.path.split("/", 5)[5]
            text, status = files.get(name, ""), 200 if name in files else 404
        self.body = text.encode()
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(self.body)))
        self.send_header("ETag", hashlib.sha256(self.body + self.path.encode()).hexdigest())
        self.send_header("X-Repo-Commit", REVISION)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubRequestHandler) as server:
        server.files, server.requests = REQUIRED_FILES | dict.fromkeys(UNNEEDED_FILES, "other"), []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_DOWNLOAD_TIMEOUT": 10,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


def fill_cache_like_auto_model():
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        hf_hub_download("org/small", name, revision=REVISION)
    with pytest.raises(errors.EntryNotFoundError):
        hf_hub_download("org/small", "adapter_config.json", revision=REVISION)


def test_fetch_with_very_long_timeouts_downloads_only_required_files(hub, monkeypatch):
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        monkeypatch.setattr(constants, name, 1_500_000_000)
    directory = model_folder(PINNED_REFERENCE)
    assert directory == Path("hub/models--org--small/snapshots", REVISION).absolute()
    assert list_files(directory) == set(REQUIRED_FILES)


def test_complete_pinned_model_makes_no_request(hub, monkeypatch):
    directory = model_folder(PINNED_REFERENCE)
    hub.requests.clear()
    assert model_folder(PINNED_REFERENCE) == directory
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    set_writable(Path("hub"), False)
    assert model_folder(PINNED_REFERENCE) == directory
    set_writable(Path("hub"), True)
    assert hub.requests == []


def test_cached_unpinned_model_opens_when_the_hub_is_unreachable(hub):
    directory = model_folder("org/small")
    hub.shutdown()
    hub.server_close()
    assert model_folder("org/small") == directory
    with pytest.raises(RankbenchError, match="Could not get"):
        model_folder("org/other")


def test_incomplete_cache_is_completed(hub):
    fill_cache_like_auto_model()
    assert list_files(model_folder(PINNED_REFERENCE)) == set(REQUIRED_FILES)


def test_incomplete_cache_is_rejected_offline(hub, monkeypatch):
    fill_cache_like_auto_model()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(RankbenchError, match=r"lacks modules\.json"):
        model_folder(PINNED_REFERENCE)


def test_deleted_file_is_detected_offline(hub, monkeypatch):
    (model_folder(PINNED_REFERENCE) / "chat_template.jinja").unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(RankbenchError, match=r"chat_template\.jinja"):
        model_folder(PINNED_REFERENCE)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architectures": ["BertForMaskedLM"]}, "must be a trained"),
        ({"architectures": ["BertForSequenceClassification"], "id2label": {0: "a", 1: "b"}}, "--relevant-label"),
        ({"auto_map": {"AutoModel": "custom.Model"}}, "--trust-remote-code"),
    ],
)
def test_unusable_model_is_rejected_before_its_weights_are_downloaded(hub, config, message):
    hub.files = {"config.json": json.dumps(config), "tokenizer.json": "{}", "model.safetensors": "weights"}
    with pytest.raises(RankbenchError, match=message):
        find_ranker("org/small")
    assert not any("safetensors" in path for path in hub.requests)


def test_complete_cache_without_a_listing_opens_when_the_hub_is_unreachable(hub):
    hub.files = {name: REQUIRED_FILES[name] for name in ("config.json", "tokenizer.json", "model.safetensors")}
    fill_cache_like_auto_model()
    with pytest.raises(errors.EntryNotFoundError):
        hf_hub_download("org/small", "modules.json", revision=REVISION)  # as sentence-transformers does
    hub.shutdown()
    hub.server_close()
    assert list_files(model_folder(PINNED_REFERENCE)) == set(hub.files)
