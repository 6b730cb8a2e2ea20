"""The shipped link facts, and the rule that reads them."""

import zlib
from dataclasses import replace

import pytest

from cudalock import rules
from cudalock.inventory import Inventory, Package
from cudalock.manifests import demands, store
from cudalock.manifests.catalog import Catalog
from cudalock.model import Target
from cudalock.rules import linkage
from cudalock.rules.policy import Policy
from tests.linking.miniature import NEW_SYMBOL

CATALOG = Catalog()


def unlinked(inventory, complete=False):
    return linkage.unlinked(inventory, Policy(), complete=complete)


def inventory(*pins, platform="linux-64"):
    packages = []
    for pin in pins:
        *ecosystem, name, version = pin.split()
        build = None if ecosystem else CATALOG.builds.get((name, version, platform))
        packages.append(Package("conda" if ecosystem else "pypi", name, version, build))
    return Inventory(CATALOG, Target("3.11", platform, "2.28"), tuple(packages), None)


@pytest.mark.parametrize(
    ("needer", "too_old", "enough", "symbol"),
    [
        (
            "nvidia-cusolver-cu12 11.7.5.82",
            "nvidia-cublas-cu12 12.8.4.1",
            "nvidia-cublas-cu12 12.9.1.4",
            "cublasSetEnvironmentMode",
        ),
        (
            "nvidia-cusparse-cu12 12.5.10.65",
            "conda libnvjitlink 12.6.85",
            "conda libnvjitlink 12.9.86",
            NEW_SYMBOL,
        ),
        (
            "torch 2.8.0",
            "nvidia-cuda-runtime-cu12 12.4.127",
            "nvidia-cuda-runtime-cu12 12.8.90",
            "cudaGetDriverEntryPointByVersion",
        ),
        (
            "torch 2.0.1",
            "conda cudatoolkit 11.2.2",
            "conda cudatoolkit 11.7.1",
            "cusparseSpSM_analysis",
        ),
    ],
)
def test_known_failures_are_predicted_with_no_download(needer, too_old, enough, symbol):
    (finding,) = (
        f
        for f in rules.audit(inventory(needer, too_old), Policy(is_exact=True))
        if symbol in f.message
    )
    assert (finding.code, finding.severity) == ("missing-symbol", "error")
    assert finding.fix.startswith(f"Use {too_old.split()[-2]} ")
    assert list(unlinked(inventory(needer, enough))) == []


def test_an_absent_library_is_a_fault_only_of_a_complete_inventory():
    alone = inventory("nvidia-cusparse-cu12 12.5.10.65")
    assert list(unlinked(alone)) == []
    (finding,) = unlinked(alone, complete=True)
    assert (finding.severity, "libnvJitLink.so.12" in finding.message) == ("error", True)


def test_what_the_manifests_lack_is_named_and_not_judged():
    unknown = inventory(
        "nvidia-cusparse-cu12 12.5.10.65", "nvidia-nvjitlink-cu12 12.99.1", "numpy 2.0"
    )
    assert list(unlinked(unknown, complete=True)) == []
    assert linkage.coverage(unknown) == linkage.Coverage(1, 0, ("nvidia-nvjitlink-cu12",))
    known = linkage.coverage(
        inventory("nvidia-cusparse-cu12 12.5.10.65", "nvidia-nvjitlink-cu12 12.9.86")
    )
    assert (known.libraries, known.symbols > 0, known.unchecked) == (2, True, ())


def test_another_index_or_system_has_other_binaries():
    mixed = inventory("torch 2.8.0", "nvidia-cuda-runtime-cu12 12.4.127")
    torch, runtime = mixed.packages
    elsewhere = replace(torch, build=CATALOG.builds_named("torch", "pytorch")[-1])
    assert list(unlinked(replace(mixed, packages=(elsewhere, runtime)))) == []
    assert list(unlinked(replace(mixed, target=Target("3.11", "win-64", "2.28")))) == []


def test_every_torch_links_with_its_own_pins():
    compared = 0
    for build in CATALOG.builds.values():
        if build.package == "torch" and build.major and build.platform.startswith("linux"):
            pins = [
                f"{CATALOG.components[name].wheel_name(build.major)} {pin}"
                for name, specifier in demands.declared_ranges(CATALOG, build).items()
                if (pin := demands.exact_pin(specifier))
            ]
            own = inventory(f"torch {build.version}", *pins, platform=build.platform)
            assert list(unlinked(own)) == []
            compared += linkage.coverage(own).symbols
    assert compared > 10_000


def test_the_manifests_are_small():
    files = [path for path in store.SHIPPED.rglob("*") if path.is_file()]
    assert sum(len(zlib.compress(path.read_bytes())) for path in files) < 7_500_000


@pytest.mark.parametrize(
    ("torch", "name", "version"),
    [("1.10.0", "torchvision", "0.11.1"), ("1.13.1", "torchaudio", "0.13.1")],
)
def test_a_companion_uses_the_renamed_copy_that_torch_loads(torch, name, version):
    catalog, target = Catalog(), Target("3.10", "linux-64", "2.28")
    framework, companion = (
        Package("pypi", *pin, catalog.builds[*pin, "linux-64"])
        for pin in (("torch", torch), (name, version))
    )

    def lacking(*packages):
        found = unlinked(Inventory(catalog, target, packages, None), complete=True)
        return [finding.message for finding in found if finding.package == name]

    soname = "libcudart.so.10.2" if name == "torchvision" else "libnvToolsExt.so.1"
    assert soname in str(lacking(companion))
    assert soname not in str(lacking(framework, companion))
