"""Following the advice of a finding clears it."""

import re
from pathlib import Path

import pytest


def faults(project, name, text, *options):
    Path(name).write_text(text, "utf-8")
    findings = project.run("check", name, "--json", *options).json["findings"]
    return [finding for finding in findings if finding["severity"] != "note"]


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.4.0\ntorchvision==0.20.1\n",
        "torch==2.2.2\nnumpy==2.1.0\n",
        "torch==2.2.2\nnumpy\n",
        "torch==2.5.1\ntorchao==0.13.0\n",
        "torch==2.5.1\ntransformers==5.19.0\n",
        "torch==2.10.0\nfbgemm-gpu==1.9.0\n",
        "jax[cuda12]==0.4.35\n",
        "vllm==0.7.3\ntorch==2.6.0\n",
        "torch==2.12.0\nnvidia-cuda-nvcc==13.2.51\n",
    ],
)
def test_the_advised_requirement(project, text):
    (finding, *_) = faults(project, "r.txt", text)
    name, specifier = re.search(r"([\w-]+)((?:==|<=?)[\d.]*[\d*])", finding["fix"]).groups()
    others = re.sub(rf"(?m)^{name}(=.*)?\n", "", text)
    assert faults(project, "r.txt", f"{others}{name}{specifier}\n") == []


def test_the_advised_index(project):
    text = "torch==2.5.1+cu121\n"
    (finding,) = faults(project, "r.txt", text)
    option = re.search(r"--index-url [^\s,]+", finding["fix"])[0]
    assert faults(project, "r.txt", f"{option}\n{text}") == []


def test_the_advised_conda_build(project):
    text = "channels: [conda-forge]\ndependencies:\n- cuda-version=12.6\n- {}\n"
    (finding,) = faults(project, "e.yml", text.format("pytorch=2.5.1"))
    assert faults(project, "e.yml", text.format(finding["fix"].split('"')[1])) == []


def test_the_advised_bound_on_a_package_that_is_not_listed(project):
    text = "channels: [pytorch, nvidia]\ndependencies:\n- pytorch=2.0.1\n- pytorch-cuda=11.8\n"
    (finding,) = faults(project, "e.yml", text)
    assert faults(project, "e.yml", f"{text}- {finding['fix'].split()[1].rstrip('.')}\n") == []


def test_the_advised_toolkit(project):
    text = "channels: [pytorch, nvidia]\ndependencies:\n- pytorch=2.4.1\n- {}\n"
    (finding,) = faults(project, "e.yml", text.format("cudatoolkit=11.3"))
    advised = re.search(r"pytorch-cuda=[\d.]*\d", finding["fix"])[0]
    assert faults(project, "e.yml", text.format(advised)) == []


def test_the_advised_nvrtc(project):
    text, driver = "openmm[cuda12]==8.2.0\n", "--driver=535.104.05"
    (finding,) = faults(project, "r.txt", text, driver)
    assert finding["fix"] == "Add nvidia-cuda-nvrtc-cu12==12.2.*."
    assert faults(project, "r.txt", f"{text}nvidia-cuda-nvrtc-cu12==12.2.*\n", driver) == []
