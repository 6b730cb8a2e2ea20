from cudalock.classify.project_imports import Reach, project_imports


def imports_of(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return {each.statement: each.reach for each in project_imports(folder)}


def test_only_other_packages_that_are_surely_imported_count(tmp_path):
    train = """
import os, torch.nn as nn
from helpers import load
from base import old as older, new
try:
    import apex
except ImportError:
    apex = None
if os.name == "nt":
    import win32api
if __name__ == "__main__":
    import fire
def plot():
    import seaborn
"""
    assert imports_of(tmp_path, {"train.py": train, "helpers.py": ""}) == {
        "import torch.nn": Reach.FROM_THE_TOP,
        "from base import old": Reach.FROM_THE_TOP,
        "from base import new": Reach.FROM_THE_TOP,
        "import fire": Reach.FROM_THE_TOP,
        "import seaborn": Reach.PERHAPS,
    }


def test_reach_follows_the_projects_own_imports(tmp_path):
    files = {
        "src/model/__init__.py": "from .layers import block",
        "src/model/layers/block.py": "import einops\nfrom ..ops import scan",
        "src/model/ops.py": "import triton",
        "src/model/export.py": "import onnx\nimport model.ops",
        "scripts/run.py": "import common, metrics",
        "scripts/common.py": "",
        "evaluation/metrics.py": "",
    }
    assert imports_of(tmp_path, files) == {
        "import einops": Reach.FROM_THE_TOP,
        "import triton": Reach.FROM_THE_TOP,
        "import onnx": Reach.WITH_ITS_FILE,
        "import metrics": Reach.PERHAPS,
    }


def test_tests_environments_and_unreadable_files_are_passed_over(tmp_path):
    files = {
        "tests/test_a.py": "import pytest",
        "setup.py": "import setuptools",
        "env/pyvenv.cfg": "",
        "env/lib/a.py": "import inside",
        "old.py": "import kept\nprint 'two'",
        "binary.py": b"\0\xff",
        "windows.py": b"\xef\xbb\xbfimport yaml\r\npattern = '\\d'\r\n",
    }
    assert list(imports_of(tmp_path, files)) == ["import yaml"]


def test_a_copy_of_another_project_counts_as_far_as_it_is_used(tmp_path):
    files = {
        "part/LICENSE": "",
        "part/run.py": "import fire\nfrom hub.depth.net import Net",
        "part/hub/depth/LICENSE.md": "",
        "part/hub/depth/net.py": "import timm",
        "part/hub/depth/robot/listen.py": "import rospy",
    }
    assert set(imports_of(tmp_path, files)) >= {"import fire", "import timm"}
    assert "import rospy" not in imports_of(tmp_path, files)
    (tmp_path / "part/hub/depth/LICENSE.md").unlink()
    assert "import rospy" in imports_of(tmp_path, {})
