"""This module picks the environment of a lock that is for this host."""

from collections.abc import Iterator, Sequence

from cudalock.errors import BadInput, CudalockError
from cudalock.findings import Code, Finding, Severity, error, note, worded
from cudalock.findings.finding import in_environment
from cudalock.host import Host
from cudalock.inventory.prefix.contents import capability
from cudalock.lockfile import Environment, Support
from cudalock.manifests.catalog import Catalog
from cudalock.model import numbers
from cudalock.rules.hardware import coverage, named_gpus


def misfits(catalog: Catalog, environment: Environment, host: Host) -> Iterator[Finding]:
    """A host with no driver may be a login node, which installs for others."""
    target, support = environment.target, environment.support
    if host.platform != target.platform:
        found = host.platform or "another"
        yield error(Code.NO_WHEEL, "host-platform", required=target.platform, found=found)
        return
    if target.is_linux and numbers(host.glibc or "") < numbers(target.glibc):
        about = {"component": "glibc", "required": target.glibc, "found": host.glibc or "none"}
        yield error(Code.ABI_MISMATCH, "host-glibc", **about)
    if support is None:
        return
    if not host.driver:
        yield note(Code.UNCHECKED, "no-driver-here", component="driver", why=host.problem)
    elif numbers(host.driver) < numbers(support.oldest_driver):
        about = {"component": "driver", "required": support.oldest_driver, "found": host.driver}
        yield error(Code.DRIVER_TOO_OLD, "host-driver", **about)
    gpus = {capability(catalog, gpu) for gpu in host.gpus} - {""}
    unfit = sorted(gpu for gpu in gpus if not _runs_on(catalog, support, gpu))
    if unfit:
        # One card may only drive the screen.
        severity: Severity = "error" if len(unfit) == len(gpus) else "warning"
        about = {"component": "gpu", "required": ", ".join(support.gpus), "found": ", ".join(unfit)}
        yield worded(severity, Code.GPU_UNSUPPORTED, "host-gpu", **about)


def _runs_on(catalog: Catalog, support: Support, gpu: str) -> bool:
    if gpu in (*support.gpus, *support.gpus_by_ptx, *support.gpus_in_part):
        return True
    # The lock has judged each GPU that has a name, and a compiler may reject a later minor.
    if gpu in named_gpus(catalog):
        return False
    return coverage(gpu, support.gpus, support.gpus_by_ptx) is not None


def choose(catalog: Catalog, environments: Sequence[Environment], host: Host) -> Environment:
    """Return the one environment that fits this host best, or ask for a name."""
    if len(environments) == 1:
        return environments[0]
    errors = {
        each.name: [f for f in misfits(catalog, each, host) if f.severity == "error"]
        for each in environments
    }
    fitting = [each for each in environments if not errors[each.name]]
    if not fitting:
        raise CudalockError(in_environment(name, found[0]) for name, found in errors.items())
    of_platform = [each for each in environments if each.target.platform == host.platform]
    best = fitting
    if any(each.support for each in of_platform):
        # The CPU's is never taken for want of a driver: this may be a cluster's login node.
        best = [each for each in fitting if each.support]
        if not host.driver and len(best) < len(fitting):
            best = []
    gpus = {capability(catalog, gpu) for gpu in host.gpus}
    best = [each for each in best if gpus & set(each.target.gpus)] or best
    if len(best) == 1:
        return best[0]
    if best:
        message, names = "several of the lock's environments fit this host", fitting
    elif host.driver:
        message, names = "none of the lock's environments for a GPU fits this host", of_platform
    else:
        message, names = "this host has no driver, and may be installing for another", of_platform
    fix = f"Give --environment with one of: {', '.join(each.name for each in names)}."
    raise BadInput(message, fix, Code.USAGE)
