import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import bnpcopula as bnp
from bnpcopula.batch import cluster, run
from bnpcopula.batch.jobs import check_jobs, read_jobs
from bnpcopula.cli import main
from bnpcopula.cli.arguments import make_parser
from bnpcopula.output import lock_output
from tests.support import SHORT, fit_without_warnings

SHARED = 'model = "normal-mixture"\nchains = 2\nwarmup = 300\ndraws = 50\nthin = 6\n'


@pytest.fixture
def jobs(tmp_path, skewed):
    skewed.to_csv(tmp_path / "data.csv", index=False, float_format="%.17g")

    def write_jobs_file(text):
        (tmp_path / "jobs.toml").write_text(text)
        return tmp_path / "jobs.toml"

    return write_jobs_file


def read_results(path):
    return pd.read_csv(path.with_name("jobs-results") / "results.csv")


def test_lists_are_axes_and_names_follow_the_contents(jobs):
    text = """data = "data.csv"
    seed = [0, 1]
    [[jobs]]
    columns = ["cost", "score"]
    [[jobs]]
    columns = [["cost"], ["cost", "score"]]
    chains = [4, 2]
    """
    parsed_jobs, _ = read_jobs(path := jobs(text))
    assert len(parsed_jobs) == 8  # the first grid is in the second, whose 4 chains are the default
    path.with_name("data.csv").write_text("cost,score\n1,2\n")
    assert {job.name for job in parsed_jobs}.isdisjoint(job.name for job in read_jobs(path)[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chain = 2", "no key 'chain'. Is it 'chains'?"),
        ("seed = [0, -1]", "seed must be"),
        ('model = ["normal-mixture", "vine"]', "not 'vine'"),
        ('columns = [["cost"], ["price"]]', "no column 'price'"),
        ("bounds = {cost = [1000, inf]}", "outside its bounds"),
        ('method = "variational"\nthin = 2', "does not take thin"),
        ("columns = 3", "columns must be names"),
        ("draws = 1000000000", "over the limit"),
        ("separator = 1", "separator must be a string"),
        ("seed = []", "empty list"),
        ("rows = 10", "rows and dim go with"),
        ('[[jobs]]\n[[jobs]]\ndata = "absent.csv"', "absent.csv"),
        ("[jobs]", "[[jobs]]"),
        ("seed = ", "not valid TOML"),
    ],
)
def test_a_fault_in_any_job_stops_the_batch_before_it_starts(jobs, capsys, text, message):
    path = jobs(f'data = "data.csv"\n{text}')
    assert main(["batch", str(path)]) == 2
    assert message in capsys.readouterr().err
    assert not path.with_name("jobs-results").exists()


def test_job_names_are_those_of_version_0_3_0(jobs):
    path = jobs("""
    [[jobs]]
    data = "data.csv"
    [[jobs]]
    data = "data.csv"
    model = "normal-mixture"
    seed = 1
    chains = 4
    method = "mcmc"
    precision = "float64"
    columns = ["cost"]
    bounds = { cost = [0, inf] }
    [[jobs]]
    data = "skew-normal-mixture"
    rows = 50
    """)
    path.with_name("data.csv").write_bytes(b"cost,score\n1,2\n")
    assert [job.name for job in read_jobs(path)[0]] == [
        "data-seed0-d453cbc3bb",
        "data-normal-mixture-seed1-bbfd96daa9",
        "skew-normal-mixture-seed0-0653ff562e",
    ]


def test_reading_keys_go_to_read_table(jobs):
    (job,), _ = read_jobs(jobs("data = 'data.csv'\nseparator = '\\t'\ndecimal = ','\nseed = 3"))
    read_options, fit_options = job.load_arguments(lambda _, **options: options)
    assert read_options == {"separator": "\t", "decimal": ","}
    assert fit_options == {"seed": 3, "progress": False}


def test_a_second_batch_with_the_same_results_directory_is_refused(jobs, capsys):
    path = jobs('data = "data.csv"')
    (output_directory := path.with_name("jobs-results")).mkdir()
    with lock_output(output_directory / "results.csv"):
        assert main(["batch", str(path)]) == 2
    assert "another run is writing it" in capsys.readouterr().err
    assert not os.listdir(output_directory)


@pytest.mark.parametrize("offset", [0, 50_000])
def test_a_job_whose_fit_is_damaged_runs_again(jobs, offset):
    (job,), output_directory = read_jobs(jobs(f'data = "data.csv"\n{SHARED}'))
    output_directory.mkdir()
    row = run._run_job(job, output_directory)
    assert run._read_result(job, output_directory) == row
    with (output_directory / row["fit"]).open("r+b") as file:
        file.seek(offset)
        file.write(bytes(4096))
    assert run._read_result(job, output_directory) is None
    run._run_job(job, output_directory)
    assert bnp.load(output_directory / row["fit"]).columns == ["cost", "score"]
    assert sorted(os.listdir(output_directory)) == [f"{job.name}.json", row["fit"]]


def test_a_worker_waits_for_the_previous_holder_of_its_job_and_reuses_the_result(jobs):
    (job,), output_directory = read_jobs(jobs(f'data = "data.csv"\n{SHARED}'))
    output_directory.mkdir()
    fit_path = output_directory / f"{job.name}.nc"
    with ThreadPoolExecutor() as pool, lock_output(fit_path):
        future = pool.submit(run._run_job, job, output_directory)
        fit_path.write_bytes((Path(__file__).parent / "saved/format-1-normal.nc").read_bytes())
        expected = {"status": "done", "bytes": fit_path.stat().st_size}
        fit_path.with_suffix(".json").write_text(json.dumps(expected))
    assert future.result() == expected


def test_every_option_of_fit_is_a_flag():
    flags = vars(make_parser().parse_args(["fit", "data.csv"]))
    assert set(bnp.NormalMixture().fit.__annotations__) - {"return"} <= set(flags)


def test_the_papers_experiment_is_a_valid_jobs_file():
    parsed_jobs, _ = read_jobs(Path(__file__).parents[1] / "benchmarks" / "burda_prokhorov.toml")
    assert len(parsed_jobs) == 3 * 6 * 3 * 10
    check_jobs(parsed_jobs, check_devices=True)


def test_the_papers_error_is_its_sum_over_a_grid():
    truth, axis = bnp.datasets.SkewNormalMixture(2), np.linspace(-7, 7, 50)
    fit = fit_without_warnings(bnp.NormalMixture(), truth.sample(300), **SHORT)
    grid, errors = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2), truth.errors(fit)
    assert (
        abs(errors["mad"] - np.abs(fit.pdf(grid) - truth.pdf(grid)).sum()) < 4.5 * errors["mad_se"]
    )


def test_the_papers_density_exists_from_two_columns_to_the_limit():
    for dim in (2, 50, 100):
        truth = bnp.datasets.SkewNormalMixture(dim)
        assert (truth.pdf(truth.sample(20)) > 0).all()
    with pytest.raises(bnp.InputError, match="dim"):
        bnp.datasets.SkewNormalMixture(1)


def test_each_gpu_has_one_worker():
    assert cluster.make_environments(None, ["2", "5"]) == [
        {"CUDA_VISIBLE_DEVICES": n} for n in "25"
    ]
    with pytest.raises(bnp.InputError, match="workers"):
        cluster.make_environments(3, ["2", "5"])


@pytest.mark.slow
def test_a_failed_job_stops_no_other_and_a_second_run_does_only_what_is_missing(jobs, capsys):
    path = jobs(f'data = "data.csv"\nseed = [0, 1, 2]\n{SHARED}')
    parsed_jobs, output_directory = read_jobs(path)
    (blocking_directory := output_directory / f"{parsed_jobs[0].name}.nc").mkdir(parents=True)
    assert main(["batch", str(path)]) == 1
    assert read_results(path)["status"].tolist() == ["failed", "done", "done"]
    assert "it is a directory" in capsys.readouterr().err
    blocking_directory.rmdir()
    (output_directory / f"{parsed_jobs[1].name}.nc").write_bytes(b"truncated")
    expected_mtime = (output_directory / f"{parsed_jobs[2].name}.nc").stat().st_mtime_ns
    assert main(["batch", str(path)]) == main(["batch", str(path)]) == 0
    printed = capsys.readouterr().err
    assert printed.index("2 of 3 jobs to run") < printed.index("0 of 3 jobs to run")
    assert (output_directory / f"{parsed_jobs[2].name}.nc").stat().st_mtime_ns == expected_mtime
    assert read_results(path)["status"].tolist() == ["done"] * 3


@pytest.mark.slow
def test_a_killed_worker_loses_no_job_and_results_are_those_of_single_fits(jobs):
    path = jobs(f'data = "data.csv"\nseed = [0, 1, 2]\n{SHARED}')
    output_directory, data = (
        path.with_name("jobs-results"),
        bnp.read_table(path.with_name("data.csv")),
    )
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, **settings) as local_cluster, Client(local_cluster) as client:
        (worker_pid,) = client.run(os.getpid).values()

        def kill_worker_during_fit():
            while not list(output_directory.glob("*.checkpoints")):
                time.sleep(0.01)
            os.kill(worker_pid, signal.SIGKILL)

        threading.Thread(target=kill_worker_during_fit, daemon=True).start()
        assert main(["batch", str(path), "--scheduler", local_cluster.scheduler_address]) == 0
        assert worker_pid not in client.run(os.getpid).values()
    for row in read_results(path).itertuples():
        single = fit_without_warnings(bnp.NormalMixture(), data, seed=row.seed, **SHORT)
        np.testing.assert_array_equal(
            bnp.load(output_directory / row.fit).logpdf(data), single.logpdf(data)
        )
