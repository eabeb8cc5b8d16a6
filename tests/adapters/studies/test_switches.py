import pytest

from adapters import AdaptersError
from tests.adapters.studies.sweeps import jobs_of


def names(path):
    return [job.name.rpartition("/")[2].partition("-")[0] for job in jobs_of(path)]


def test_each_method_runs_with_the_parts_that_it_is_offered(recipe):
    path = recipe('method = ["norm", "tent"]\nla = [false, true]\nem = [false, true]')
    assert names(path) == ["norm", "norm+em", "tent", "tent+em", "tent+la", "tent+la+em"]
    assert names(recipe('method = ["norm", "tent"]\npan = [false, true]')) == ["norm", "tent", "tent+pan"]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ('method = "norm"\nem_window = 5', "em_window.*Add em = true"),
        ('method = "norm"\nem = "true"', "em.*true or false"),
        ('method = ["norm", "tent"]\npan = true', "norm trains nothing.*pan = true"),
        ('method = "dpcore"\nla = true', "dpcore learns from feature statistics.*la = true"),
    ],
)
def test_mistakes_are_named(recipe, methods, message):
    with pytest.raises(AdaptersError, match=message):
        jobs_of(recipe(methods))


def test_a_users_part_has_its_options_only_while_its_switch_is_on(recipe, tmp_path):
    (tmp_path / "shy.py").write_text(
        "from adapters.parts import Part\n"
        "class Shy(Part):\n"
        "    switch = 'shy'\n"
        "    class Options(Part.Options):\n"
        "        shyness: float = 1\n"
    )
    jobs = jobs_of(recipe('method = "tent"\nparts = ["shy.py:Shy"]\nshy = [false, true]\nshyness = [2, 3]'))
    assert [(job.spec.options["shy"], job.spec.options.get("shyness")) for job in jobs] == [
        (False, None),
        (True, 2),
        (True, 3),
    ]
