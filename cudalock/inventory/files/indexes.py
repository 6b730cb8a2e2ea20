"""Which index a wheel comes from, as far as addresses tell, and which build that makes it."""

import re
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.version import Version

from cudalock.findings import Code, Severity
from cudalock.formats.read.listing import Entry, Sources
from cudalock.indexes.pypi.pages import default_index
from cudalock.inventory.files.survey import Survey
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.dependencies import dependencies
from cudalock.manifests.schema import HASH_DIGITS, Build, Framework, IndexBuilds
from cudalock.model import CPU

# A folder of PyTorch's index or of a mirror, or the value of uv's --torch-backend.
_VARIANT = re.compile(r"(?:^|[/-])(cu\d{2,3}|cpu|rocm[\d.]+|xpu)(?:/|$)")
_LOCAL_VARIANT = re.compile(r"cu\d{2,3}(?!\d)|cpu|rocm|xpu")
_ALL_VARIANTS = re.compile(r"/whl(/torch\w*(\.html)?)?/?$|torch_stable|^auto$")


@dataclass(frozen=True)
class Origin:
    # Such as "cu121" or "cpu"; empty for PyPI's own build.
    variant: str = ""
    # The address, if it may hold a build that the manifests do not describe.
    unknown_index: str = ""


def sources_of(survey: Survey, entry: Entry) -> Sources:
    return Sources(index=entry.url) if entry.url else entry.sources or survey.environment.sources


def variants_in(urls: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(match[1] for url in urls if (match := _VARIANT.search(url))))


def has_all_variants(url: str) -> bool:
    return bool(_ALL_VARIANTS.search(url))


def local_variant(version: str) -> str:
    match = _LOCAL_VARIANT.match(version.partition("+")[2])
    return match[0] if match else ""


def index_rows(survey: Survey, name: str, version: str) -> list[IndexBuilds]:
    """What PyTorch's index has of a release, or of the release that it is a companion of."""
    public = Version(Version(version).public)
    if pin := dependencies().companions.get(name, {}).get(str(public), ""):
        if not pin.startswith("=="):
            return []
        name = survey.catalog.frameworks[name].companion_of
        public = Version(Version(pin.removeprefix("==")).public)
    rows = survey.catalog.pytorch_index.builds
    return [row for row in rows if row.package == name and Version(row.version) == public]


def origin_of(survey: Survey, entry: Entry, framework: Framework) -> Origin:
    """Of a pinned entry. pip prefers a local version to PyPI's plain one, and uv an extra index."""
    sources = sources_of(survey, entry)
    if entry.name not in survey.catalog.pytorch_index.packages:
        # A feed named after the framework can hold the same version, built for another CUDA.
        feeds = (re.sub(rf"(/{entry.name})?/[^/]*\.whl.*", "", url) for url in sources.urls)
        return Origin(unknown_index=next((url for url in feeds if framework.name in url), ""))
    if variant := local_variant(entry.version):
        return Origin(variant)
    variants = variants_in(sources.urls)
    if len(variants) > 1 or any(map(has_all_variants, () if variants else sources.urls)):
        return Origin(unknown_index=sources.urls[-1])
    if variants and not variants_in((sources.index,)) and _lacks(survey, entry, variants[0]):
        message = f"the {variants[0]} index has no {entry}, so pip takes PyPI's build instead"
        if not framework.companion_of:
            survey.report(entry, Code.MISSING_INDEX, "warning", message, _offers(survey, entry))
        return Origin()
    return Origin(variants[0] if variants else "")


def _lacks(survey: Survey, entry: Entry, variant: str) -> bool:
    rows = index_rows(survey, entry.name, entry.version)
    is_surveyed = bool(rows) and all(row.platforms for row in rows)
    return is_surveyed and variant.startswith("cu") and all(row.variant != variant for row in rows)


def _offers(survey: Survey, entry: Entry) -> str:
    variants = (row.variant for row in index_rows(survey, entry.name, entry.version))
    return f"This release exists for {', '.join(variants)}."


def check_index(survey: Survey, entry: Entry) -> None:
    """Whether an installer can find a pin such as 2.5.1+cu121, which PyPI cannot hold."""
    local = entry.version.partition("+")[2]
    if entry.is_installed or entry.url or survey.has_only_constraints or not entry.version:
        return
    sources, catalog = sources_of(survey, entry), survey.catalog
    variant, variants = local_variant(entry.version), variants_in(sources.urls)
    is_on_index = entry.name in catalog.pytorch_index.packages
    fix = "Add the --index-url or --find-links that its project gives."
    if is_on_index:
        fix = f"Add --index-url {catalog.pytorch_index.url}/{variant}, or drop +{local}."
        wanted = variant or "".join(variants_in((sources.index,)))
        if entry.coverage == "open" and wanted and _lacks(survey, entry, wanted):
            message = f"PyTorch's index has no {wanted} build of {entry.name} {entry.version}"
            severity: Severity = "error" if variant or len(sources.urls) == 1 else "warning"
            survey.report(entry, Code.MISSING_INDEX, severity, message, _offers(survey, entry))
            return
    if not re.search(r"cu|cpu|rocm", local):
        return
    others = [url for url in sources.urls if not variants_in((url,)) or not is_on_index]
    if any(url.rstrip("/") != default_index().rstrip("/") for url in others):
        return
    if not any(name.startswith(variant) for name in variants):
        named = f"only the {', '.join(variants)} index is" if variants else "no other index is"
        message = f"{entry} is not on PyPI, and {named} named"
        survey.report(entry, Code.MISSING_INDEX, "error", message, fix)


def variant_build(survey: Survey, entry: Entry, variant: str) -> Build | None:
    """None for another vendor's build, or a CUDA that the manifests do not know."""
    catalog, platform = survey.catalog, survey.platform
    public = Version(entry.version).public
    version = public if variant == CPU else f"{public}+{variant}"
    cuda = f"{variant[2:-1]}.{variant[-1]}" if variant.startswith("cu") else variant
    if cuda != CPU and not (variant.startswith("cu") and catalog.releases_within(cuda)):
        return None
    on_pypi = pypi_build(catalog, entry.name, public, platform)
    build = Build(entry.name, public, platform, "pytorch", cuda, version)
    if catalog.frameworks[entry.name].companion_of or cuda == CPU:
        on_linux = pypi_build(catalog, entry.name, public, "linux-64")
        return replace(build, any_series=bool(on_linux and on_linux.any_series))
    for row in index_rows(survey, entry.name, public):
        build = replace(row.as_build(platform), source=version) if row.variant == variant else build
    wheels = dependencies().index_wheels
    if platform != "linux-64" or Version(public) < Version(wheels.declared_since):
        return build
    if on_pypi and on_pypi.cuda == cuda:
        return replace(build, requires=on_pypi.requires, cudnn=on_pypi.cudnn)
    names = (catalog.components[name].wheel_name(build.major or 0) for name in wheels.components)
    pins = (row.requires for row in wheels.pins if row.version == version)
    return replace(build, requires=next(pins, tuple(names)))


def describes(build: Build, entry: Entry) -> bool:
    return any(digest[:HASH_DIGITS] in build.hashes.split() for digest in entry.hashes)


def pypi_build(catalog: Catalog, name: str, version: str, platform: str) -> Build | None:
    """`==2.0` names the release 2.0.0."""
    spellings = (version, f"{version}.0", f"{version}.0.0", version.removesuffix(".0"))
    return next(filter(None, (catalog.builds.get((name, v, platform)) for v in spellings)), None)
