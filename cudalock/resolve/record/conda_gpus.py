"""This module keeps a lock's list of GPUs within its conda packages' bounds on `__cuda_arch`."""

from collections.abc import Iterable

from msgspec.structs import replace

from cudalock.lockfile import CondaPackage, Support


def within_arch_bounds(support: Support | None, packages: Iterable[CondaPackage]) -> Support | None:
    depends = (text for package in packages for text in package.depends)
    bounds = [text for text in depends if text.startswith("__cuda_arch")]
    if support is None or not bounds:
        return support
    # py-rattler is slow to import, and a lock of wheels has no use for it.
    from cudalock.indexes.conda.match_specs import parse_match_spec

    def admitted(gpus: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(gpu for gpu in gpus if all(parse_match_spec(b).admits(gpu) for b in bounds))

    return replace(
        support,
        gpus=admitted(support.gpus),
        gpus_by_ptx=admitted(support.gpus_by_ptx),
        gpus_in_part=admitted(support.gpus_in_part),
    )
