import io
import random
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from cudalock.linking.elf import Elf, Foreign, LinkerScript, Unreadable
from cudalock.linking.search_paths import read_cache
from tests.linking.miniature import NEW_SYMBOL
from tests.linking.prefix import PYTHON, put
from tests.linking.toolchain import for_another_machine


def read_all(content):
    elf = Elf(io.BytesIO(content))
    return elf.dynamic(), elf.imports(), elf.exports()


def test_it_reads_names_paths_and_versions(cuda):
    dynamic, imports, exports = read_all(cuda.cusparse.read_bytes())
    assert dynamic.soname == "libcusparse.so.12"
    assert dynamic.needed == ("libnvJitLink.so.12", "libc.so.6")
    assert (dynamic.rpath, dynamic.runpath) == (None, "$ORIGIN/../../nvjitlink/lib")
    assert imports["libnvJitLink.so.12"] == {NEW_SYMBOL}
    assert "cusparseCreate" in exports.by_version["libcusparse.so.12"]


def test_symbols_agree_with_pyelftools(cuda):
    for path in (cuda.cusparse, cuda.program(), PYTHON):
        _, imports, exports = read_all(path.read_bytes())
        table = ELFFile(io.BytesIO(path.read_bytes())).get_section_by_name(".dynsym")
        rows = [
            (s.name, s["st_shndx"] == "SHN_UNDEF", s["st_info"]["bind"])
            for s in table.iter_symbols()
        ]
        strong = {name for name, is_import, bind in rows if is_import and bind == "STB_GLOBAL"}
        offered = {name for name, is_import, bind in rows if not is_import and bind != "STB_LOCAL"}
        assert set().union(*imports.values()) == strong
        assert set().union(*exports.by_version.values(), *exports.retired.values()) == offered


def test_every_truncation_is_unreadable(cuda):
    content = cuda.cusparse.read_bytes()
    for size in range(0, len(content), 97):
        with pytest.raises(Unreadable):
            read_all(content[:size])


def test_damage_is_never_a_crash(cuda):
    chance, content, refused = random.Random(1), cuda.cusparse.read_bytes(), 0
    for _ in range(1500):
        damaged = bytearray(content)
        for _ in range(8):
            # The tables are at both ends.
            damaged[chance.randrange(-2000, 1500)] = chance.randrange(256)
        try:
            read_all(bytes(damaged))
        except Unreadable:
            refused += 1
    assert 100 < refused < 1500


def test_foreign_files_and_linker_scripts_are_told_apart(cuda):
    with pytest.raises(Foreign):
        read_all(for_another_machine(cuda.jitlink.read_bytes()))
    with pytest.raises(LinkerScript):
        read_all(b"/* GNU ld script */\nGROUP ( libc.so.6 )")
    with pytest.raises(Unreadable, match="not an ELF"):
        read_all(b"MZ" + bytes(200))


def test_the_cache_is_read_as_ldconfig_prints_it(cuda, tmp_path):
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or pytest.skip("no ldconfig")
    library = put(tmp_path / "toolkit/libnvJitLink.so.12", cuda.jitlink)
    for layout in ("new", "compat"):
        cache = tmp_path / layout
        options = ["-i", "-X", "-c", layout, "-f", "/dev/null", "-C", cache]
        subprocess.run([ldconfig, *options, library.parent], check=True)
        printed = subprocess.check_output([ldconfig, "-p", "-C", cache], text=True).splitlines()
        rows = [
            line.split() for line in reversed(printed) if "x86-64" in line and "hwcap" not in line
        ]
        assert read_cache(cache, "linux-64") == {row[0]: row[-1] for row in rows}
        assert read_cache(cache, "linux-64")[library.name] == str(library)
    assert read_cache(put(tmp_path / "bad", cache.read_bytes()[:60]), "linux-64") == {}
