"""Against a small stand-in for the hub, on the loopback interface."""

import json
import shutil
import socket
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

from conversions import opened, run
from support import reference
from zoo import ZooError
from zoo.checkpoint import hub as hub_module

COMMIT = "c" * 40


class Handler(BaseHTTPRequestHandler):
    """Serves the folder `reference` as owner/model, and as owner/gated without its files."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append(path)
        files = {file.name: file.read_bytes() for file in Path("reference").iterdir()}
        if self.server.state == "silent":
            self.server.released.wait()
        elif self.server.state == "broken":
            self.reply(500, b"")
        elif "owner/model" not in path and "owner/gated" not in path:
            self.reply(401, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            tree = [{"type": "file", "path": n, "size": len(c), "oid": sha1(c).hexdigest()} for n, c in files.items()]
            self.reply(200, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            info = {"id": "owner/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            self.reply(200, json.dumps(info).encode())
        elif "owner/gated" in path:
            self.reply(403, b"{}", {"X-Error-Code": "GatedRepo"})
        else:
            content = files[Path(path).name]
            self.reply(200, content, {"ETag": f'"{sha1(content).hexdigest()}"', "X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def reply(self, status, content, headers=()):
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    model = reference("gpt2", "lm")
    torch.save(model.state_dict(), "reference/pytorch_model.bin")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.state, server.released = [], "up", threading.Event()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for key, value in settings.items():
            monkeypatch.setattr(constants, key, value)
        connect = socket.create_connection

        def only_to_the_stand_in(target, *arguments, **options):
            if target != server.server_address:
                pytest.fail(f"A request went to {target}")
            return connect(target, *arguments, **options)

        monkeypatch.setattr(socket, "create_connection", only_to_the_stand_in)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.released.set()
        server.shutdown()


def test_only_the_best_weights_are_fetched_and_a_second_time_nothing_is(hub, capsys):
    run("diff", "owner/model", "reference")
    assert not any(path.endswith(".bin") for path in hub.requests)
    capsys.readouterr(), hub.requests.clear()
    opened("owner/model")
    assert (hub.requests, capsys.readouterr().err) == (["/api/models/owner/model"], "")


def test_a_repository_with_only_a_pickle_loads(hub):
    Path("reference/model.safetensors").rename("model.safetensors")
    run("diff", "owner/model", "model.safetensors")


@pytest.mark.parametrize("state", ["silent", "broken"])
def test_a_hub_out_of_reach_is_asked_once_and_the_cache_serves(hub, state, monkeypatch):
    opened("owner/model")
    hub.state, hub.requests[:] = state, []
    monkeypatch.setattr(hub_module, "_HASTE", 0.1)
    run("diff", "owner/model", "reference")
    assert len(hub.requests) == 1
    shutil.rmtree("cache")
    hub.state = "broken"
    with pytest.raises(ZooError, match="is not cached, and could not be fetched"):
        opened("owner/model")


@pytest.mark.parametrize(("name", "message"), [("owner/gated", "is gated"), ("owner/modle", "Check the spelling")])
def test_a_gated_or_mistyped_id_says_so(hub, name, message):
    with pytest.raises(ZooError, match=message):
        opened(name)


def test_links_into_the_store_that_repositories_share_work(hub):
    opened("owner/model")
    blob = next(Path("cache").glob("*/snapshots/*/model.safetensors")).resolve()
    Path("cache/blobs/ab").mkdir(parents=True)
    blob.symlink_to(blob.rename(Path("cache/blobs/ab/abcd").absolute()))
    run("diff", "owner/model", "reference")
