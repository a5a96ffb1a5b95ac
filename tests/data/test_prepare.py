"""Downloading, verifying and filtering the recipe's data."""

import json

import pytest

from tests.harness import read_jsonl, write_jsonl
from tgrpo.core.errors import InputError, Stopped
from tgrpo.core.ownership import MANIFEST
from tgrpo.data.downloads import Download, blob_id
from tgrpo.training.prepare import FILES, prepare


def test_data_prepare_verifies_filters_and_keeps_good_files(standin, tokenizer, tmp_path):
    truths = [{"query": query, "rubrics": [{"description": "D"}]} for query in ("Why?", "word " * 5000, "How?")]
    rows = [
        {"reward_model": {"ground_truth": t}, "extra_info": {"index": n}, "data_source": "s"}
        for n, t in enumerate(truths)
    ]
    standin.files = {file.source: json.dumps(rows).encode() for file in FILES.values()}
    pins = {name: Download(file.source, blob_id(standin.files[file.source])) for name, file in FILES.items()}
    standin.files["prompt.txt"] = b"Tampered."

    def run():
        return list(prepare(tmp_path, f"{standin.url}/files", tokenizer, 4096, pins))

    with pytest.raises(Stopped, match=r"prompt\.txt is not the pinned file"):
        run()
    assert not list(tmp_path.rglob("*prompt.txt*"))
    pins["raw/prompt.txt"] = Download("prompt.txt", blob_id(b"Tampered."))
    assert "2 questions; 1 over 4096" in run()[-1]
    assert standin.world.calls["files"] == len(FILES) + 1
    expected = {"id": "2", "query": "How?", "rubrics": [{"description": "D"}], "data_source": "s"}
    assert read_jsonl(tmp_path / "train.jsonl")[1] == expected

    (tmp_path / MANIFEST).unlink()
    write_jsonl(tmp_path / "train.jsonl", [expected])  # as the recipe, or an earlier release, left it
    run()
    assert len(read_jsonl(tmp_path / "train.jsonl")) == 2
    (tmp_path / MANIFEST).unlink()
    for name in ("train.jsonl", "raw/prompt.txt"):
        write_jsonl(tmp_path / name, mine := [expected, {"query": "Mine?"}])
        with pytest.raises(InputError, match=f"{name} .* left as it is"):
            run()
        assert read_jsonl(tmp_path / name) == mine


def test_the_pin_of_the_validation_file(public_data):
    name = "train_new_val_05.parquet"
    assert blob_id((public_data / name).read_bytes()) == FILES[f"raw/{name}"].blob_id
