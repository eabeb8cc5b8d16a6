from tests.adapters.studies.sweeps import jobs_of


def test_pans_options_bear_only_on_runs_with_pan(recipe):
    jobs = jobs_of(recipe('method = "tent"\npan = [false, true]\nwindow = [8, 16]'))
    assert [job.spec.options.get("window") for job in jobs] == [None, 8, 16]
