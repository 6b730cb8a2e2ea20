"""Small real libraries and programs, built with gcc. Each distinct one is built once."""

import hashlib
import re
import subprocess
import sys

# Opens its arguments in turn ("+" first: globally), then lists what is loaded.
OPENER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) {
    return puts(info->dlpi_name) < 0;
}
int main(int count, char **names) {
    for (int i = 1; i < count; i++) {
        int global = names[i][0] == '+';
        if (!dlopen(names[i] + global, RTLD_NOW | (global ? RTLD_GLOBAL : 0)))
            return fprintf(stderr, "%s\n", dlerror()), 1;
    }
    return dl_iterate_phdr(show, 0);
}
"""


class Toolchain:
    def __init__(self, folder):
        self._folder = folder

    def library(
        self, soname, exports=(), imports=(), weak=(), needs=(), versions=None, source="", **paths
    ):
        """`needs` are libraries to link against; `versions` is a version script."""
        # Calling libc gives each library a table of versions, as real ones have.
        lines = ["int getpid(void);", source]
        lines += [f"int {name}(void) {{ return 0; }}" for name in exports]
        lines += [f"int {name}(void);" for name in imports]
        lines += [f"int {name}(void) __attribute__((weak));" for name in weak]
        calls = "".join(f" + {name}()" for name in (*imports, *weak))
        lines.append(f"__attribute__((used)) static int use(void) {{ return getpid(){calls}; }}")
        options = ["-shared", *([f"-Wl,-soname,{soname}"] if soname else [])]
        if versions:
            options.append(f"-Wl,--version-script={self._written(versions, '.map')}")
        return self._link("\n".join(lines), options, needs, **paths)

    def cuda(self, soname, exports=(), **details):
        """As NVIDIA builds them: every symbol has the soname for its version."""
        return self.library(soname, exports, versions=f"{soname} {{ global: *; }};", **details)

    def program(self, needs=(), source=OPENER, **paths):
        options = ["-Wl,--allow-shlib-undefined", "-Wl,--unresolved-symbols=ignore-all", "-ldl"]
        return self._link(source, options, needs, **paths)

    def _link(self, source, options, needs, rpath=None, runpath=None):
        compiled = self._made(".o", "-c", "-fPIC", self._written(source, ".c"))
        for tags, path in (("disable", rpath), ("enable", runpath)):
            if path is not None:
                options = [*options, f"-Wl,--{tags}-new-dtags", "-Xlinker", f"-rpath={path}"]
        return self._made(".bin", compiled, "-Wl,--no-as-needed", *needs, *options)

    def _path(self, key, suffix):
        return self._folder / (hashlib.sha256(repr(key).encode()).hexdigest()[:16] + suffix)

    def _written(self, text, suffix):
        self._path(text, suffix).write_text(text)
        return self._path(text, suffix)

    def _made(self, suffix, *arguments):
        path = self._path(arguments, suffix)
        if not path.exists():
            done = subprocess.run(["gcc", *arguments, "-o", path], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
        return path


def for_another_machine(content):
    """The same library, marked as PowerPC's."""
    return content[:18] + (21).to_bytes(2, "little") + content[20:]


def real_dlopen(*paths, variables=None, python=sys.executable):
    """The loader's complaint when Python opens these in turn; empty if it has none."""
    code = "import ctypes, sys\nfor path in sys.argv[1:]: ctypes.CDLL(path)"
    command = [python, "-I", "-c", code, *paths]
    done = subprocess.run(command, capture_output=True, text=True, env=variables or {})
    assert done.returncode == 0 or "OSError" in done.stderr, done.stderr
    return "".join(re.findall(r"OSError: (.*)", done.stderr))
