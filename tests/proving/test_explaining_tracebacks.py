import pytest

from cudalock.explain.flow import explain

SITE = "/env/lib/python3.12/site-packages"
UNEXPECTED = "got an unexpected keyword argument 'a'"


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
        log('  File "/me/net.py", line 1, in run\n', "launcher/a.py")
        + f'  File "{SITE}/torch/nn/modules/module.py", line 1, in __getattr__\n'
        + "AttributeError: 'Net' object has no attribute 'layer'",
        'File "/me/nets/a.py", line 1, in run\nAttributeError: module "nets" has no attribute "b"',
        "ImportError: cannot import name 'load' from 'my_helpers' (/home/me/my_helpers.py)",
    ],
)
def test_a_mistake_within_one_program_is_not_blamed_on_versions(text):
    assert [each.code for each in explain(text).findings] == ["unchecked"]


def test_an_object_that_is_reached_through_its_package_is_that_packages():
    error = "    if jax.config.stack:\nAttributeError: 'Config' object has no attribute 'stack'"
    (finding,) = explain(log(error, "app/a.py")).findings
    assert (finding.code, finding.package, finding.found) == ("import-failed", "app", "jax")


@pytest.mark.parametrize(
    "line",
    [
        "ERROR: a.\napp 1.0+cu118 requires torch==2.0.0, but you have torch 1.13.1 which is",
        'app 1.0 requires torch==2.0.0; os_name == "posix", but you have torch 1.13.1 which is',
        "app 1.0 has requirement torch==2.0.0, but you have torch 1.13.1.",
        "The package `app` requires `torch==2.0.0`, but `1.13.1` is installed",
    ],
)
def test_an_installers_report_of_a_conflict(line):
    (finding,) = explain(line).findings
    assert finding.message.startswith("app needs torch==2.0.0, and torch 1.13.1 is installed")


def test_a_library_that_is_built_into_a_framework_is_the_frameworks():
    error = f"NotFoundError: {SITE}/app/ops.so: undefined symbol: _ZN6tflite4shim7ContextC1Ev"
    (finding,) = explain(log(error, "tensorflow/python/framework/load_library.py")).findings
    assert finding.message.startswith("app was built for another version or build of tensorflow")


@pytest.mark.parametrize(("path", "is_imported"), [("app/a.py", True), ("app/__main__.py", False)])
def test_an_unknown_error_in_an_import_is_left_to_prove(path, is_imported):
    (finding,) = explain(log("ValueError: the specs differ", path)).findings
    assert (finding.code, "cudalock prove" in finding.fix) == ("unchecked", is_imported)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("[222] Call to cuLinkAddData results in UNKNOWN_CUDA_ERROR", "driver-too-old"),
        ("Available providers: ['AzureExecutionProvider', 'CPUExecutionProvider']", "cpu-build"),
    ],
)
def test_lines_that_name_no_error(line, code):
    assert [each.code for each in explain(line).findings] == [code]


@pytest.mark.parametrize(
    ("says", "text"),
    [
        (
            "app asked httpx for",
            log("  httpx.get(a=1)\nTypeError: get() " + UNEXPECTED, "app/a.py"),
        ),
        (
            "app asked base for",
            log(
                f"  return f(*args, **kwargs)\nTypeError: get() {UNEXPECTED}",
                "app/a.py",
                "base/b.py",
            ),
        ),
        (
            "app uses __init__.a, which the installed class",
            log(f"__init__() {UNEXPECTED}", "app/a.py"),
        ),
        (
            "app uses Net.a",
            log("TypeError: Net.run() got multiple values for argument 'a'", "app/a.py"),
        ),
        ("app uses Net.a", log("AttributeError: 'Net' object has no attribute 'a'", "app/a.py")),
        ("the program uses Net.a", "Net.__init__() got an unexpected keyword argument a"),
        ("the program asked unheard-of for", "ImportError: cannot import name a from unheard_of"),
        (
            "the model's own code uses Net.a",
            log('  File "/c/transformers_modules/m/net.py", line 1\n', "transformers/a.py")
            + "AttributeError: 'Net' object has no attribute 'a'",
        ),
    ],
)
def test_a_class_or_function_that_no_table_has(says, text):
    (finding,) = explain(text).findings
    assert (finding.code, finding.message[: len(says)]) == ("import-failed", says)


@pytest.mark.parametrize(
    "report",
    [
        "The conflict is caused by:\n The user requested base==2.0\n other 1.0 depends on base>=1"
        "\n app 1.0 depends on base<2 and >=1\nERROR: ResolutionImpossible: for help visit",
        "No solution found when resolving dependencies:\nBecause app==1.0 depends on base{os_name"
        " == 'posix'}>=1,<2 and you require app==1.0 and base==2.0, we can conclude that",
        "Because app (1.0) depends on base (>=1,<2)\n and your project depends on base (2.0), app"
        " is forbidden. So, version solving failed.",
    ],
)
def test_a_resolvers_report_gives_the_two_sides(report):
    (finding,) = explain(report).findings
    assert finding.message == (
        "your project needs base==2.0 and app 1.0 needs base<2,>=1, and no base is both"
    )


def test_releases_of_one_package_do_not_contradict_each_other():
    report = "app 1.0 depends on base==1\napp 2.0 depends on base==2\nERROR: ResolutionImpossible"
    (finding,) = explain(report).findings
    assert finding.message.startswith("the installer found no versions")
