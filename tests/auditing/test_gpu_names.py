import pytest

from cudalock.manifests.catalog import Catalog
from cudalock.spec import values

CATALOG = Catalog()


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA GeForce GTX 1650", "7.5"),
        ("NVIDIA GeForce GTX 1660 SUPER", "7.5"),
        ("NVIDIA L20", "8.9"),
        ("NVIDIA RTX A4500", "8.6"),
        ("NVIDIA RTX A1000 6GB Laptop GPU", "8.6"),
        ("NVIDIA RTX 3500 Ada Generation Laptop GPU", "8.9"),
        ("GeForce GTX 960", "5.2"),
        ("GeForce GTX 960M", "5.0"),
        ("NVIDIA GeForce MX150", "6.1"),
        ("NVIDIA H100L-4C", "9.0"),
        ("GRID RTX6000P-4Q", "7.5"),
        ("NVIDIA RTXA6000-12Q", "8.6"),
    ],
)
def test_names_as_nvidia_smi_prints_them(name, capability):
    assert values.gpus(CATALOG, name) == (capability,)


@pytest.mark.parametrize(("pin", "refused"), [("2.12.0", "7.0"), ("1.10.0", "8.0")])
def test_check_takes_every_card_of_one_option(project, pin, refused):
    (project.folder / "r.txt").write_text(f"torch=={pin}\n", "utf-8")
    findings = project.run("check", "r.txt", "--gpu", "V100, A100", "--json").json["findings"]
    assert {f["found"] for f in findings if f["code"] == "gpu-unsupported"} == {refused}
