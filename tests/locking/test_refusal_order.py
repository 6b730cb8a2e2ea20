"""A refusal's cause is printed before the search for fixes, which can take long."""

from cudalock.resolve.explanations import fixes


def test_the_cause_comes_before_the_fixes_are_sought(world, project, capsys, monkeypatch):
    printed, with_fixes = [], fixes.with_fixes

    def watched(*arguments):
        printed.append(capsys.readouterr().err)
        return with_fixes(*arguments)

    monkeypatch.setattr(fixes, "with_fixes", watched)
    result = project.resolve('framework = "torch==2.6.0"\ncuda = "13"')
    (early,) = printed
    assert (result.status, early.startswith("error[")) == (1, True)
    assert "resolved each of these changes" in result.err
    assert "error[" not in result.err
