"""The blocks of docs/recipes.md, against real libraries. `.ci/recipes` installs those, fetches models and runs these.

It sets RECIPES_PART to the tests that its environment can run, RECIPES_MODELS to the models' folder, and
RECIPES_PROVIDER to a provider other than the CPU.
"""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import autoep
from tests.support.graphs import cnn, ints, parse

PAGE = (Path(__file__).parent.parent / "docs" / "recipes.md").read_text("utf-8")
SECTIONS = {section.partition("\n")[0]: section for section in PAGE.split("\n## ")}
MODELS = Path(os.environ.get("RECIPES_MODELS", "")).absolute()
PROVIDER = os.environ.get("RECIPES_PROVIDER", "cpu")
CPU = "CPUExecutionProvider"
CHAIN = {"cpu": [CPU], "openvino-cpu": ["OpenVINOExecutionProvider", CPU]}[PROVIDER]
MINILM = MODELS / "minilm" / "onnx" / "model.onnx"
SENTENCES = ["A cat sleeps.", "A kitten naps.", "Taxes rose."]
TOKENS = {"input_ids": [[101, 4937, 102]], "attention_mask": [[1, 1, 1]], "token_type_ids": [[0, 0, 0]]}
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ANONYMIZED_TELEMETRY": "False",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps a node on 127.0.0.1
}


def needs(part):
    return pytest.mark.skipif(
        os.environ.get("RECIPES_PART") != part, reason=f"needs other libraries and their models: run .ci/recipes {part}"
    )


libraries, optimum, servers = map(needs, ("libraries", "optimum", "servers"))


@pytest.fixture(autouse=True)
def _offline_in_an_empty_folder(_without_the_developers_variables, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def _crowded(monkeypatch):
    """Makes every plan ask for one thread, which is no library's default."""
    monkeypatch.setenv("AUTOEP_WORKERS", str(max(2, os.cpu_count())))
    monkeypatch.setenv("AUTOEP_PROVIDER", PROVIDER)  # which gets a route whatever its speed


crowded = pytest.mark.usefixtures("_crowded")


def blocks(heading):
    return re.findall("```py\n(.*?)```", SECTIONS[heading], re.DOTALL)


def run(heading):
    """Runs a recipe's first block, and gives its variables."""
    variables = {"__name__": "__main__"}
    exec(blocks(heading)[0], variables)
    return variables


def run_second_block(heading, variables):
    _, code = blocks(heading)
    exec(code, variables)


def assert_calls_are_routed(sessions, call):
    """The library's calls reach these adaptive sessions, whose routes then answer them."""
    for session in sessions:
        call()
        assert session.settle()
    call()
    for session in sessions:
        assert held(session)[1] == 1
        assert [route.plan.names for route in session.routes if route.calls] == [CHAIN]


def link(target, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).symlink_to(target)


def put_minilm_in(folder):
    for file in [MINILM, *(MODELS / "minilm").glob("*.json"), MODELS / "minilm" / "vocab.txt"]:
        link(file, folder / file.name)


def put_piper_here():
    for file in (MODELS / "piper").glob("en/**/*.onnx*"):
        link(file, file.name)


def photo_of_a_white_square(side, corners):
    from PIL import Image

    photo = Image.new("RGB", (side, side))
    photo.paste("white", corners)
    photo.save("photo.png")
    return photo


def held(session):
    return session.get_providers(), session.get_session_options().intra_op_num_threads


def assert_the_cats_are_alike(vectors):
    cat, kitten, taxes = (vector / np.linalg.norm(vector) for vector in vectors)
    assert cat.shape == (384,)
    assert cat @ kitten > 0.6 > 0.2 > cat @ taxes


def assert_is_minilms_answer(output):
    (expected,) = onnxruntime.InferenceSession(MINILM, providers=[CPU]).run(None, TOKENS)
    np.testing.assert_allclose(output, expected, atol=1e-4)


@libraries
@crowded
def test_fastembed(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTEMBED_CACHE_PATH", str(tmp_path))
    repository, revision = tmp_path / "models--Qdrant--all-MiniLM-L6-v2-onnx", "0" * 40
    put_minilm_in(repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    made = run("fastembed")
    assert_the_cats_are_alike(made["vectors"])
    assert held(made["model"].model.model) == (CHAIN, 1)

    run_second_block("fastembed", made)
    model = made["model"]
    assert_calls_are_routed([model.model.model], lambda: assert_the_cats_are_alike(model.embed(SENTENCES)))


@libraries
@crowded
def test_chromadb(monkeypatch, tmp_path):
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

    monkeypatch.setattr(ONNXMiniLM_L6_V2, "DOWNLOAD_PATH", tmp_path)
    put_minilm_in(tmp_path / "onnx")
    made = run("chromadb")
    assert_the_cats_are_alike(made["vectors"])
    assert held(made["embed"].model) == (CHAIN, 0)
    with pytest.raises(ValueError, match="list of strings"):
        ONNXMiniLM_L6_V2(preferred_providers=made["plan"])

    run_second_block("chromadb", made)
    assert_calls_are_routed([made["embed"].model], lambda: assert_the_cats_are_alike(made["embed"](SENTENCES)))


@libraries
@crowded
def test_rembg_on_a_stand_in_that_keeps_what_is_bright(monkeypatch, tmp_path, save):
    import rembg

    stand_in = """<ir_version: 8, opset_import: ["": 17]>
        bright (float[n,3,320,320] image) => (float[n,1,320,320] mask) <float[1,3,1,1] w = {9, 9, 9}> {
            light = Conv(image, w)
            mask = Sigmoid(light)
        }"""
    save(onnx.parser.parse_model(stand_in), "u2net.onnx")
    monkeypatch.setenv("U2NET_HOME", str(tmp_path))
    photo = photo_of_a_white_square(64, (16, 16, 48, 48))
    made = run("rembg")
    assert [made["cutout"].getpixel(point)[3] for point in [(2, 2), (32, 32)]] == [0, 255]
    assert held(made["remover"].inner_session) == (CHAIN, 1)
    with pytest.raises(TypeError):
        rembg.new_session("u2net", providers=autoep.select("u2net.onnx", provider="cpu"))

    def cut_out():
        assert rembg.remove(photo, session=made["remover"]).getpixel((32, 32))[3] == 255

    run_second_block("rembg", made)
    assert_calls_are_routed([made["remover"].inner_session], cut_out)


@libraries
@crowded
def test_rapidocr_reads_a_line_with_the_models_in_its_wheel():
    import rapidocr
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (640, 480), "white")
    ImageDraw.Draw(page).text((40, 200), "Invoice 2048", fill="black", font_size=64)
    page.save("page.png")
    made = run("RapidOCR")
    ocr = made["ocr"]
    assert made["lines"] == ("Invoice 2048",)

    def read():
        assert ocr("page.png").txts == made["lines"]

    assert_calls_are_routed([step.session.session for step in (ocr.text_det, ocr.text_cls, ocr.text_rec)], read)
    with pytest.raises(ValueError, match="not a supported primitive type"):
        rapidocr.RapidOCR(params={"Det.session": ocr.cfg.Det.session})


def detector_of_white_squares():
    """SCRFD's interface: at three strides, two anchors a cell, each with a score, a box and five landmarks.

    Like the published files, it names both of its dynamic axes `?`, and declares its outputs for 640 by 640 pixels.
    """
    landmarks = [-0.3, -0.2, 0.3, -0.2, 0, 0.1, -0.25, 0.4, 0.25, 0.4]
    nodes, outputs, weights = [], [], {}
    for head, width in (("score", 1), ("box", 4), ("landmarks", 10)):
        for stride in (8, 16, 32):
            name, kernel = f"{head}{stride}", np.zeros((2 * width, 3, stride, stride), np.float32)
            bias = {"score": [0], "box": [1, 1, 1, 1], "landmarks": landmarks}[head] * 2
            if name == "score32":
                kernel[0] = 1 / kernel[0].size
            weights |= {f"k{name}": kernel, f"b{name}": np.float32(bias), f"s{name}": ints(-1, width)}
            nodes.append(
                f"c{name} = Conv<strides=[{stride},{stride}]>(x, k{name}, b{name}) "
                f"t{name} = Transpose<perm=[2,3,0,1]>(c{name}) {name} = Reshape(t{name}, s{name})"
            )
            outputs.append(f"float[{2 * (640 // stride) ** 2},{width}] {name}")
    model = parse(f"(float[1,3,h,w] x) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}", **weights)
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_param = "?"
    return model


@libraries
@crowded
def test_insightface_on_stand_ins_that_take_a_white_square_for_a_face(monkeypatch, tmp_path, save):
    import cv2

    monkeypatch.setenv("HOME", str(tmp_path))
    save(detector_of_white_squares(), ".insightface/models/buffalo_l/det_10g.onnx")
    save(cnn("n,3,112,112", classes=512), ".insightface/models/buffalo_l/w600k_r50.onnx")
    photo_of_a_white_square(640, (320, 320, 352, 352))
    made = run("InsightFace")
    app, (face,) = made["app"], made["faces"]
    assert face.bbox.tolist() == [288, 288, 352, 352]
    assert face.embedding.shape == (512,)
    working = [app.det_model.resolution_sessions[640, 640], app.models["recognition"].session]
    assert list(map(held, working)) == [(CHAIN, 1)] * 2

    def recognise():
        (again,) = app.get(cv2.imread("photo.png"))
        np.testing.assert_allclose(again.embedding, face.embedding, atol=1e-3)

    run_second_block("InsightFace", made)
    assert_calls_are_routed([model.session for model in app.models.values()], recognise)


@libraries
@crowded
def test_piper():
    put_piper_here()
    assert held(run("piper-tts")["voice"].session) == (CHAIN, 1)
    with wave.open("speech.wav") as speech:
        assert 0.5 < speech.getnframes() / speech.getframerate() < 5
        assert np.frombuffer(speech.readframes(speech.getnframes()), np.int16).std() > 500


@libraries
@crowded
@pytest.mark.skipif(PROVIDER != "cpu", reason="OpenVINO cannot open Whisper's merged decoder")
def test_onnx_asr_hears_what_piper_says():
    put_piper_here()
    # Piper draws its speech from noise, and Whisper mishears some draws.
    settings = Path("en_US-ljspeech-medium.onnx.json")
    config = json.loads(settings.read_text("utf-8"))
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    settings.unlink()  # a link into the shared models
    settings.write_text(json.dumps(config), "utf-8")
    run("piper-tts")
    link(MODELS / "whisper-tiny", "whisper-tiny")
    made = run("onnx-asr")
    assert "weather is fine" in made["text"].lower()
    asr = made["model"].asr
    for session in (asr._encoder, asr._decoder):
        assert held(session) == (CHAIN, 1)
        assert autoep.verify(session, made["plan"]) == CHAIN


@libraries
@crowded
def test_kokoro_with_a_stand_in_voice():
    link(MODELS / "kokoro" / "onnx" / "model.onnx", "kokoro-v1.0.onnx")
    with open("voices-v1.0.bin", "wb") as voices:
        np.savez(voices, af_heart=np.zeros((510, 1, 256), np.float32))
    made = run("kokoro-onnx")
    assert 0.5 < len(made["samples"]) / made["rate"] < 5
    assert made["samples"].std() > 0.005
    assert held(made["kokoro"].sess) == ([CPU], 1)  # OpenVINO cannot compile this model, so there it falls back


@optimum
@crowded
def test_optimum():
    from transformers import AutoTokenizer

    link(MODELS / "minilm", "minilm")
    made, tokenize = run("Optimum"), AutoTokenizer.from_pretrained("minilm")

    def embed():
        tokens = tokenize(SENTENCES, return_tensors="np", padding=True, pad_to_multiple_of=64)
        states = made["model"](**tokens).last_hidden_state
        assert_the_cats_are_alike((states * tokens["attention_mask"][..., None]).sum(1))

    embed()
    assert held(made["model"].session) == (CHAIN, 1)

    run_second_block("Optimum", made)
    assert_calls_are_routed([made["model"].session], embed)


@optimum
@crowded
def test_sentence_transformers():
    link(MODELS / "minilm", "minilm")
    made = run("sentence-transformers")
    assert_the_cats_are_alike(made["vectors"])
    assert held(made["model"][0].auto_model.session) == (CHAIN, 1)

    run_second_block("sentence-transformers", made)
    model = made["model"]
    assert_calls_are_routed([model[0].auto_model.session], lambda: assert_the_cats_are_alike(model.encode(SENTENCES)))


def share_of(workers):
    host = autoep.Host.from_dict(autoep.select(MINILM).to_dict()["host"])
    return max(1, min(host.cores, host.physical_cores or host.cores) // workers)


# Added to the recipe's configuration: what each process holds as it forks, and once it is ready.
REPORTING = """
import json, os, pathlib, sys

def pre_fork(server, worker):
    pathlib.Path("sessions-in-parent").write_text(str(sys.modules["app"].session.cache_info().currsize))

recipe = post_worker_init

def post_worker_init(worker):
    recipe(worker)
    opener = sys.modules["app"].session
    ready, options = opener.cache_info().currsize, opener().get_session_options()
    spinning = options.get_session_config_entry("session.intra_op.allow_spinning")
    report = pathlib.Path(str(os.getpid()))
    report.write_text(json.dumps([ready, opener().get_providers(), options.intra_op_num_threads, spinning]))
    report.rename(f"{report}.worker")
"""


@servers
def test_gunicorn_selects_before_the_fork_and_opens_after_it(monkeypatch, tmp_path, save):
    link(MINILM, "model.onnx")
    app, configuration = blocks("A pre-forking server")
    save(app, "app.py")
    save(configuration + REPORTING, "gunicorn.conf.py")
    monkeypatch.setenv("WEB_CONCURRENCY", "2")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--no-control-socket", "-b", f"fd://{listener.fileno()}", "app"]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            try:
                deadline = time.monotonic() + 120
                while len(reports := list(tmp_path.glob("*.worker"))) < 2:
                    assert server.poll() is None and time.monotonic() < deadline
                    time.sleep(0.1)
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                with direct.open(url, json.dumps(TOKENS).encode(), timeout=60) as response:
                    assert_is_minilms_answer(json.load(response))
            finally:
                server.terminate()
    assert Path("sessions-in-parent").read_text() == "0"
    assert [json.loads(report.read_text()) for report in reports] == [[1, [CPU], share_of(2), "0"]] * 2


@servers
def test_ray_actors_get_their_share_of_the_node(monkeypatch, tmp_path, save):
    import ray

    def look(actor):
        """The threads that a session works on are those that it starts, and its caller's."""

        def threads(options):
            before = set(os.listdir("/proc/self/task"))
            session = onnxruntime.InferenceSession(path, options, providers=actor.session.get_providers())
            started = set(os.listdir("/proc/self/task")) - before
            del session
            return len(started) + 1

        recipe, plain = threads(actor.session.get_session_options()), threads(None)
        return actor.session.get_providers(), os.environ["OMP_NUM_THREADS"], recipe, plain

    # Without this file, Ray asks the clouds' metadata services where it is, even with its usage statistics off.
    save("{}", "ray_bootstrap_config.yaml")
    monkeypatch.setenv("HOME", str(tmp_path))
    path = str(MINILM)
    link(MINILM, "model.onnx")
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8, _node_ip_address="127.0.0.1")
    try:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        made = run("Ray")
        assert_is_minilms_answer(ray.get(made["model"].run.remote(TOKENS), timeout=120)[0])
        half = ray.get(made["model"].__ray_call__.remote(look), timeout=120)
        ray.kill(made["model"])
        large = made["Model"].options(num_cpus=2).remote(path)
        whole = ray.get(large.__ray_call__.remote(look), timeout=120)
    finally:
        ray.shutdown()
    assert half[:3] == ([CPU], "1", 1)
    assert whole[:3] == ([CPU], "2", min(2, share_of(1)))
    assert half[3] == whole[3] >= share_of(1)


def test_every_block_of_the_page_is_run_here():
    source = Path(__file__).read_text("utf-8")
    runs = [*re.findall(r'\brun\("(.+?)"\)', source), *re.findall(r'\bblocks\("(.+?)"\)', source)]
    second_runs = re.findall(r'\b(?:run_second_block|blocks)\("(.+?)"', source)
    covered = {heading: (heading in runs) + (heading in second_runs) for heading in SECTIONS}
    assert covered == {heading: section.count("```") // 2 for heading, section in SECTIONS.items()}
