import pytest

from cudalock.explain.flow import explain

SITE = "/env/lib/python3.12/site-packages"


def log(error, *paths):
    frames = [f'  File "{SITE}/{path}", line 1, in <module>' for path in paths]
    return "\n".join(("Traceback (most recent call last):", *frames, error))


@pytest.mark.parametrize(
    ("asker", "lacker", "text"),
    [
        ("app", "base", log("ImportError: cannot import name 'old' from 'base.core'", "app/a.py")),
        ("app", "base", log("AttributeError: module 'base' has no attribute 'old'", "app/a.py")),
        ("app", "base", log("ModuleNotFoundError: No module named 'base.old'", "app/a.py")),
        (
            "app",
            "setuptools",
            log("ModuleNotFoundError: No module named 'pkg_resources'", "app.py"),
        ),
        ("app", "pyyaml", log("AttributeError: module 'yaml' has no attribute 'x'", "app/a.py")),
        (
            "inner",
            "numpy",
            log(
                "AttributeError: `np.float_` was removed in the NumPy 2.0 release.",
                *("outer/a.py", "inner/b.py", "numpy/__init__.py"),
            ),
        ),
    ],
)
def test_both_sides_are_named(asker, lacker, text):
    (finding,) = [each for each in explain(text).findings if "cudalock prove" in each.fix]
    assert finding.package == asker
    assert asker in finding.message
    assert lacker in finding.message


@pytest.mark.parametrize(
    "text",
    [
        log("AttributeError: 'NoneType' object has no attribute 'shape'", "app/a.py"),
        "ImportError: cannot import name 'load' from 'my_helpers' (/home/me/my_helpers.py)",
    ],
)
def test_a_mistake_within_one_program_is_not_blamed_on_versions(text):
    assert [each.code for each in explain(text).findings] == ["unchecked"]
