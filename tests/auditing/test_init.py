import tomllib
from pathlib import Path

import pytest

from cudalock.host import Host
from cudalock.init import flow


def written():
    return tomllib.loads(Path("spec.toml").read_text("utf-8"))


def convert(project, name, text):
    Path(name).write_text(text, "utf-8")
    result = project.run("init", "--from", name, "--json")
    assert result.status == 0, result.text
    return written(), result


def reported(result, code):
    return "\n".join(f["message"] for f in result.json["findings"] if f["code"] == code)


def test_from_this_host(project, nvidia_smi):
    nvidia_smi("echo '535.161.08, NVIDIA A100-SXM4-80GB, 8.0'; echo '535.161.08, Unheard Of, 8.9'")
    assert project.run("init").status == 0
    machine = written()["machine"]
    assert (machine["driver"], machine["gpus"]) == ("535.161.08", ["NVIDIA A100-SXM4-80GB", "8.9"])


def test_without_a_gpu_it_resolves(project, world, nvidia_smi):
    assert "nvidia-smi is not installed" in project.run("init", "--python", "3.11").err
    assert "driver" not in written()["machine"]
    assert "torch" in project.lock().frameworks


@pytest.mark.parametrize(
    ("platform", "key", "value"),
    [("osx-arm64", "cuda", "cpu"), ("win-64", "index", {"pytorch": True})],
)
def test_other_platforms(project, monkeypatch, platform, key, value):
    monkeypatch.setattr(flow, "read_host", lambda: Host(platform, None))
    project.run("init")
    assert written()[key] == value


def test_never_replaces_a_spec(project, nvidia_smi):
    Path("spec.toml").write_text("mine", "utf-8")
    result = project.run("init", "--json")
    assert (result.status, result.codes) == (2, {"file-in-the-way"})
    assert Path("spec.toml").read_text("utf-8") == "mine"


@pytest.mark.parametrize("content", [b"", "torch\n".encode("utf-16")])
def test_bad_input_writes_nothing(project, content):
    Path("r.txt").write_bytes(content)
    assert project.run("init", "--from", "r.txt").status == 2
    assert not Path("spec.toml").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "torchvision\ntorch==2.5.1\nnvidia-cublas-cu12==12.4.5.8\nnvidia-ml-py\ntqdm>=4.60",
            {
                "framework": ["torch==2.5.1", "torchvision"],
                "cuda": None,
                "packages": ["nvidia-ml-py", "tqdm>=4.60"],
            },
        ),
        ("torch>=2", {"framework": ["torch>=2"], "cuda": None}),
        (
            "torch==2.5.1+cu118",
            {"framework": ["torch==2.5.1"], "cuda": "11.8", "index": {"pytorch": True}},
        ),
        ("torch==2.5.1+cu124", {"cuda": "12.4", "index": None}),
        (
            "-i https://mirror.example/whl/cu121\ntorch",
            {"cuda": "12.1", "index": {"pytorch": "https://mirror.example/whl"}},
        ),
        ("torch==2.5.1+cpu", {"cuda": "cpu", "index": {"pytorch": True}}),
        (
            "tensorflow-gpu==2.10.1",
            {"python": "3.10", "framework": ["tensorflow==2.10.1"], "cuda": None},
        ),
        ("tensorflow[and-cuda]==2.17.0", {"framework": ["tensorflow==2.17.0"], "cuda": None}),
        (
            "jax[cuda12]==0.4.35\njaxlib==0.4.34\njax-cuda12-pjrt==0.4.35\ntensorflow",
            {"framework": ["jax==0.4.35"], "cuda": "12", "packages": ["tensorflow"]},
        ),
        (
            "torch\nonnxruntime\nnumba",
            {"framework": ["torch"], "packages": ["onnxruntime", "numba"]},
        ),
        (
            "cupy-cuda12x\nnvidia-nccl-cu12==2.21.5\nnvidia-nccl-cu11==2.14.3",
            {"framework": ["cupy"], "cuda": "12", "packages": ["nvidia-nccl-cu12"]},
        ),
        ("nvidia-cublas-cu12==12.4.5.8", {"packages": ["nvidia-cublas-cu12==12.4.5.8"]}),
        (
            "torch\npywin32; os_name == 'nt'\nx[y] @ https://files.example/x.zip ; os_name != 'nt'",
            {
                "packages": [
                    'x[y] @ https://files.example/x.zip ; os_name != "nt"',
                    'pywin32; os_name == "nt"',
                ]
            },
        ),
    ],
)
def test_from_requirements(project, text, expected):
    spec, _ = convert(project, "requirements.txt", text)
    assert {key: spec.get(key) for key in expected} == expected


def test_everything_left_out_is_listed(project):
    Path("pins.txt").write_text("tqdm<5\nrich==13.0.0\n", "utf-8")
    text = (
        "-i https://me:secret@mirror.example/simple\n--extra-index-url https://other.example\n"
        "-c pins.txt\n-e .\ntorch==2.5.1\nnvidia-cudnn-cu12==9.1.0.70\ntqdm\n"
        "six @ file:///croot/six_1644875935023/work\n"
    )
    spec, result = convert(project, "requirements.txt", text)
    assert spec["packages"] == ["tqdm<5"]
    assert spec["constraints"] == ["rich==13.0.0"]
    indexes = {"url": "https://mirror.example/simple", "extra": ["https://other.example"]}
    assert spec["index"] == indexes
    assert "nvidia-cudnn-cu12==9.1.0.70" in reported(result, "dropped")
    for lost in ("password", "of . are not read", "six is left out"):
        assert lost in reported(result, "not-carried")
    assert "secret" not in result.text


def test_from_a_conda_environment(project):
    text = """
channels: [defaults, nvidia, pytorch]
dependencies:
  - python=3.10
  - pytorch=2.4.1
  - torchvision
  - pytorch-cuda=12.1
  - cuda-nvcc=12.1
  - cudnn
  - ffmpeg>=6
  - pip: [lightning]
"""
    spec, result = convert(project, "environment.yml", text)
    del spec["machine"]
    assert spec == {
        "python": "3.10",
        "framework": ["torch==2.4.1", "torchvision"],
        "cuda": "12.1",
        "source": "conda",
        "packages": ["lightning"],
        "conda-packages": ["ffmpeg >=6"],
        "channels": ["pytorch", "nvidia", "conda-forge"],
        "compiler": True,
    }
    assert "defaults" in reported(result, "not-carried")


def test_a_broken_mixture_becomes_one_stack(project):
    text = "dependencies: [python=3.9, cudatoolkit=11.2, cudnn=8.1, pip: [torch==1.13.1]]"
    spec, result = convert(project, "environment.yml", text)
    assert (spec["source"], spec.get("cuda"), spec.get("conda-packages")) == ("pip", None, None)
    assert "cudatoolkit 11.2" in reported(result, "dropped")


def test_from_pyproject(project):
    text = """
[project]
name = "demo"
requires-python = ">=3.12"
dependencies = ["torch==2.7.1", "kernels"]
optional-dependencies.docs = ["sphinx"]
[tool.uv]
sources = { torch = { index = "torch" }, kernels = { index = "own" } }
index = [
  { name = "torch", url = "https://torch.example/whl/cu128", explicit = true },
  { name = "own", url = "https://own.example/simple", explicit = true },
]
"""
    spec, result = convert(project, "pyproject.toml", text)
    assert (spec["python"], spec["cuda"]) == ("3.12", "12.8")
    assert spec["index"] == {
        "pytorch": "https://torch.example/whl",
        "packages": {"kernels": "https://own.example/simple"},
    }
    assert "extra docs" in reported(result, "not-carried")


def test_text_stays_text(project):
    url = 'https://files.example/a.zip"]#\\'
    spec, _ = convert(project, "r.txt", f"torch\nx @ {url}y\n")
    assert spec["packages"] == [f"x @ {url}y"]


@pytest.mark.live
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "torch==2.5.1\nnvidia-cublas-cu12==12.1.3.1\ntqdm\n"),
        ("e.yml", "dependencies: [python=3.9, cudatoolkit=11.2, cudnn=8.1, pip: [torch==1.13.1]]"),
        (
            "e.yml",
            "dependencies: [python=3.10, cudatoolkit=11.2, cudnn, pip: [tensorflow==2.10.1]]",
        ),
        ("e.yml", "dependencies: [python=3.11, pytorch-gpu=2.5.1, cuda-version=12.6, jq]"),
    ],
)
def test_converted_files_resolve(project, name, text):
    convert(project, name, text)
    assert project.lock().cuda
    assert project.run("check", "lock").status == 0


def test_the_extra_with_the_gpu_framework_is_taken(project):
    text = """
[project]
dependencies = ["tqdm"]
optional-dependencies = { cpu = ["torch==2.7.1+cpu"], gpu = ["torch==2.7.1"] }
[tool.uv]
override-dependencies = ["numpy<2"]
"""
    spec, result = convert(project, "pyproject.toml", text)
    assert (spec["framework"], spec["overrides"]) == (["torch==2.7.1"], ["numpy<2"])
    assert (spec.get("cuda"), spec["packages"]) == (None, ["tqdm"])
    assert reported(result, "not-carried") == "extra cpu is not carried over"


@pytest.mark.parametrize(
    ("dependencies", "expected"),
    [
        (
            "cudatoolkit=11.2, pip: [torch==1.13.1, tensorflow==2.8.4, numba, onnxruntime]",
            {
                "framework": ["torch==1.13.1", "tensorflow==2.8.4"],
                "packages": ["numba", "onnxruntime"],
                "python": "3.10",
            },
        ),
        (
            "pytorch, 'cuda-version>=12.6'",
            {"cuda": None, "conda-packages": ["cuda-version >=12.6"]},
        ),
        (
            "pytorch, 'cuda-version>=12.2,<12.7'",
            {"cuda": "12", "conda-packages": ["cuda-version >=12.2,<12.7"]},
        ),
        ("'cuda-version>=12,<12.7', pip: [torch]", {"cuda": "12.6", "conda-packages": None}),
        ("'pytorch=2.5.1=cuda118*'", {"cuda": "11.8"}),
        (
            "pytorch-gpu, 'faiss=1.9.0=cuda120_h1_0', 'cudnn<9.11'",
            {"conda-packages": ["faiss ==1.9.0[build='*cuda*']", "cudnn <9.11"]},
        ),
        (
            "cuda-version=12, 'cudnn<9.11', pip: ['jax[cuda12]', 'nvidia-nccl-cu12<2.27']",
            {"packages": ["nvidia-cudnn-cu12<9.11", "nvidia-nccl-cu12<2.27"]},
        ),
        ("pip: [jax==0.4.23, jaxlib==0.4.23+cuda12.cudnn89]", {"cuda": "12"}),
        (
            "pip: ['-f https://wheels.example/a.html', torch, torch-scatter==2.1.2+pt25cu121]",
            {
                "cuda": "12.1",
                "packages": ["torch-scatter==2.1.2+pt25cu121"],
                "index": {"find-links": ["https://wheels.example/a.html"]},
            },
        ),
        ("pip: ['tensorflow>=2.10,<2.11']", {"python": "3.10"}),
        ("pip: [torch==1.7.1]", {"python": "3.8"}),
        ("'python>=3.8,<3.10', pip: [torch]", {"python": "3.9"}),
    ],
)
def test_the_intent_is_kept(project, dependencies, expected):
    spec, _ = convert(project, "environment.yml", f"dependencies: [{dependencies}]")
    assert {key: spec.get(key) for key in expected} == expected


def test_a_gpu_extra_is_taken_over_none(project):
    text = """
[project]
dependencies = ["torch"]
optional-dependencies = { docs = ["sphinx"], cuda12 = ["jax[cuda12]"] }
"""
    assert convert(project, "pyproject.toml", text)[0]["framework"] == ["torch", "jax"]


def test_a_report_gives_the_machine(project):
    text = (
        "PyTorch version: 2.5.1+cu124\nLibc version: glibc-2.31\n"
        "GPU 0: NVIDIA L20\nNvidia driver version: 550.54.15\n"
    )
    assert convert(project, "env.txt", text)[0]["machine"] == {
        "platform": "linux-64",
        "glibc": "2.31",
        "driver": "550.54.15",
        "gpus": ["8.9"],
    }
