"""Wording for a binary that was compiled against another build of its framework."""

from collections.abc import Iterable

from cudalock.findings import Code, Finding, Severity
from cudalock.rules.breaks import Break, some

# libstdc++ names its newer std::string so, in every symbol that takes or returns one.
_NEW_ABI = "cxx11"


def abi_mismatch(
    found: Break, severity: Severity, imports: Iterable[str], exports: Iterable[str], fix: str
) -> Finding:
    """`imports` are all that the binary takes from the framework; `exports`, all it offers."""
    name, host = found.package.name, found.provider
    if host is None:
        message = f"{found.needer} needs {found.soname}, and no package here has it"
        return Finding(
            Code.MISSING_LIBRARY, "note", message, "Install its framework to use it.", name
        )
    lacked = some(found.symbols, 2) or found.soname
    cause = f"it was built for another build or version of {host.name}"
    host_is_new = any(_NEW_ABI in symbol for symbol in exports)
    wants_new = any(_NEW_ABI in symbol for symbol in imports)
    wants_old = not wants_new and any("Ss" in symbol for symbol in found.symbols)
    if found.symbols and (wants_old if host_is_new else wants_new):
        cause = (
            f"it was built with _GLIBCXX_USE_CXX11_ABI={int(wants_new)}, "
            f"and {host.name} with {int(host_is_new)}"
        )
    message = f"{found.needer} needs {lacked}, which {host} lacks: {cause}"
    return Finding(Code.ABI_MISMATCH, severity, message, fix, name)
