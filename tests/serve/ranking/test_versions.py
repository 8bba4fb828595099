"""Version folders, the model config, and warming up."""

import gc
import os
import shutil
import signal
import struct
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from tests.llm.test_scheduler import wait_until
from tests.serve.ranking.helpers import RankingAddress, in_thread, write_version
from tests.serve.running import as_command
from woodstar import WoodstarError
from woodstar.formats.checksums import masked_crc
from woodstar.ranking.ranker import Ranker
from woodstar.serve.ranking.config import ModelConfig
from woodstar.serve.ranking.folders import model_in
from woodstar.serve.ranking.repository import Repository
from woodstar.serve.ranking.schema import MESSAGES
from woodstar.serve.ranking.warming import WARMUP_FILE, warm
from woodstar.serve.ranking.watching import ModelWatch

POLL = 0.02
DATA = "variables/variables.data-00000-of-00001"


def configure(folder, *models):
    entries = "".join(f"config {{ {model} }}\n" for model in models)
    (folder / "new").write_text(f"model_config_list {{\n{entries}}}")
    return (folder / "new").replace(folder / "models.config")


def label(name, number):
    return f"version_labels {{ key: '{name}' value: {number} }}"


def test_the_highest_version_that_works_is_served_and_the_old_one_is_freed(tmp_path):
    write_version(tmp_path, 2), write_version(tmp_path, 9), (tmp_path / "temp-11").mkdir()
    gc.disable()
    try:
        with in_thread({"m": tmp_path}, poll_seconds=POLL) as server, ThreadPoolExecutor(1) as pool:
            old = weakref.ref(server.repository.offer("m").versions[9]._batchers["serving_default"]._ranker)
            assert server.send("/v1/models/m:predict", {"instances": [[1, 2]]}).status == 400
            seen = []
            load = pool.submit(lambda: seen.extend(iter(server.times, 10)))
            wait_until(lambda: seen)
            write_version(tmp_path, 10)
            load.result(60)
            assert (set(seen), server.states()) == ({9}, {10: "AVAILABLE", 9: "END"})
            wait_until(lambda: old() is None or old().is_closed)

            shutil.rmtree(tmp_path / "10")
            wait_until(lambda: server.times() == 9)
            shutil.rmtree(tmp_path / "9"), shutil.rmtree(tmp_path / "2")
            (tmp_path / "11").mkdir()
            wait_until(lambda: "is not a ranking model" in server.states().get(11, ""))
            assert server.times() in (9, 2)
    finally:
        gc.enable()


def test_a_half_copied_or_damaged_version_never_answers(golden, tmp_path):
    whole, new = shutil.copytree(golden / "shop/1", tmp_path / "9"), tmp_path / "10"
    data = (whole / DATA).read_bytes()

    def waits_for(words):
        wait_until(lambda: words in server.states("shop").get(10, ""))
        assert server.send("/v1/models/shop/metadata").json["model_spec"]["version"] == "9"

    with in_thread({"shop": tmp_path}, poll_seconds=POLL) as server:
        (new / "variables").mkdir(parents=True)
        shutil.copy(whole / "saved_model.pb", new)
        waits_for("variables.index")
        (new / DATA).write_bytes(data[:-8])
        shutil.copy(whole / "variables/variables.index", new / "variables")
        waits_for("cut short")
        (new / DATA).write_bytes(data[:-8] + bytes(8))
        waits_for("wrong checksum")
        assert server.metric("version_failures_total", model="shop") >= 3
        (new / DATA).write_bytes(data)
        wait_until(lambda: server.states("shop") == {10: "AVAILABLE", 9: "END"})


def test_a_missing_folder_or_version_is_logged_once(tmp_path, capsys):
    write_version(tmp_path, 1)
    watch = ModelWatch("m", lambda *_: Mock(), settle=0)
    for config in ModelConfig(tmp_path / "typo"), ModelConfig(tmp_path, labels={"stable": 7}):
        watch.look(config, at_once=True), watch.look(config, at_once=True)
    log = capsys.readouterr().err
    assert (log.count("typo has no version folder"), log.count("has no version 7, which m needs")) == (1, 1)


def test_a_file_that_is_renamed_over_is_loaded_again(tmp_path):
    file = write_version(tmp_path, 1) / "model.onnx"
    with in_thread({"m": file}, poll_seconds=POLL) as server:
        (write_version(tmp_path, 5) / "model.onnx").replace(file)
        wait_until(lambda: server.times() == 5)


def test_policies_and_labels_follow_the_config(tmp_path, capsys):
    for number in 1, 2, 3:
        write_version(tmp_path / "m", number)
    m, stable = "name: 'm' base_path: 'm' model_platform: 'tensorflow'", "/v1/models/m/labels/stable"

    def available():
        return sorted(number for number, state in server.states().items() if state == "AVAILABLE")

    config = configure(tmp_path, f"{m} model_version_policy {{ latest {{ num_versions: 2 }} }} {label('stable', 2)}")
    with in_thread({}, config, POLL) as server:
        assert (available(), server.times(), server.times(stable)) == ([2, 3], 3, 2)
        assert server.times("/v1/models/m/versions/1") == 404
        configure(tmp_path, f"{m} model_version_policy {{ specific {{ versions: 1 }} }} {label('stable', 3)}")
        wait_until(lambda: available() == [1, 3])
        assert (server.times(), server.times(stable)) == (1, 3)

        configure(tmp_path, f"{m} model_version_policy {{ specific {{ versions: 4 }} }} {label('stable', 4)}")
        wait_until(lambda: "does not exist" in server.states().get(4, ""))
        assert (server.times(), server.times(stable)) == (1, 3)
        write_version(tmp_path / "m", 4)
        wait_until(lambda: available() == [4])

        for text, words in ("", "lists no model"), ("model_config_list { config { name: ", "is no model config"):
            config.write_text(text)
            wait_until(lambda: words in capsys.readouterr().err)  # noqa: B023
            assert server.times(stable) == 4
        configure(tmp_path, "name: 'other' base_path: 'm' model_version_policy { all {} }")
        wait_until(lambda: server.states("other") == dict.fromkeys((1, 2, 3, 4), "AVAILABLE"))
        assert server.times() == 404


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["name: 'm' base_path: 'm' logging_config {}"], "line 2: Woodstar has no logging_config"),
        (["name: 'm' base_path: 'm' model_platform: 'tflite'"], "model_platform"),
        (["name: 'm' base_path: 'gs://bucket/m'"], "a folder on this machine"),
        (["name: 'm' base_path: 'none'"], "has no folder with a number"),
        (["name: 'm' base_path: 'm' model_version_policy { specific { versions: 7 } }"], "has no folder 7"),
        (["name: 'm' base_path: 'm' model_version_policy { all {} latest {} }"], "is no model config"),
        (["name: 'a/b' base_path: 'm'"], "can't be a model's name"),
        (["name: 'm' base_path: 'm'"] * 2, "Two models are called m"),
    ],
)
def test_a_bad_config_is_refused_by_name(tmp_path, entries, message):
    write_version(tmp_path / "m", 1)
    with pytest.raises(WoodstarError, match=message):
        Repository({}, configure(tmp_path, *entries))


def test_a_config_may_be_saved_on_windows(tmp_path):
    write_version(tmp_path / "m", 1)
    text = '\ufeff# é\r\nmodel_config_list: {\r\n  config: { name: "m", base_path: "m" },\r\n}\r\n'
    (tmp_path / "c").write_bytes(text.encode())
    assert Repository({}, tmp_path / "c").names == ["m"]


def test_warm_up_requests_are_replayed_and_a_bad_one_fails_the_version(golden, tmp_path, monkeypatch):
    model = shutil.copytree(golden / "shop/1", tmp_path / "1")
    program, ran = Ranker(model), []
    run, records = program.run, (model / WARMUP_FILE).read_bytes()
    monkeypatch.setattr(
        program, "run", lambda inputs, signature: ran.append(signature) or run(inputs, signature=signature)
    )
    warm(program, model)
    assert ran == ["predict", "serving_default", "regress", "regress", "serving_default"]

    log = MESSAGES["PredictionLog"](predict_log={"request": {}}).SerializeToString()
    head = struct.pack("<Q", len(log))
    lacking = head + struct.pack("<I", masked_crc([head])) + log + struct.pack("<I", masked_crc([log]))
    cases = {records + lacking: "request 5: The request lacks", records[:-1]: "cut short", records * 251: "over 1,000"}
    for data, message in cases.items():
        (model / WARMUP_FILE).write_bytes(data)
        with pytest.raises(WoodstarError, match=message):
            warm(program, model)


def test_a_new_worker_starts_from_the_last_good_config(tmp_path):
    write_version(tmp_path / "m", 1)
    config, log = configure(tmp_path, "name: 'first' base_path: 'm'"), tmp_path / "log"
    with as_command(log, "--model-config", config, "--workers", 2, "--grpc-port", 0, "--poll-seconds", 0.05) as command:
        server = RankingAddress(command.port, command.child.grpc_port)
        configure(tmp_path, "name: 'm' base_path: 'm'")
        wait_until(lambda: server.metric("model_version", model="m") == 1 and log.read_text().count("again") == 2)
        config.write_text("broken {")
        for pid in command.child.workers():
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: server.metric("worker_restarts_total") == server.metric("workers") == 2)
        assert (server.times(), server.by_grpc("m", {"x": np.float32([4])})) == (1, {"y": 4})
        command.process.terminate()
        assert command.process.wait(60) == 0
    assert "Traceback" not in log.read_text()


def test_a_start_with_no_working_version_is_one_message(tmp_path):
    (write_version(tmp_path, 1) / "model.onnx").write_bytes(b"\xff" * 99)
    command = [sys.executable, "-m", "woodstar", "serve", tmp_path, "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "model.onnx" in done.stderr, done.stderr.count("\n")) == (1, True, 1)


def test_which_of_two_onnx_files_to_serve_is_never_guessed(tmp_path):
    version = write_version(tmp_path, 1)
    (version / "model.onnx").rename(version / "int8.onnx")
    assert model_in(version) == version / "int8.onnx"
    shutil.copy(version / "int8.onnx", version / "f32.onnx")
    with pytest.raises(WoodstarError, match=r"f32\.onnx and int8\.onnx"):
        model_in(version)
