"""The file commands, as users run them."""

import csv
import io
import json
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
from sklearn import metrics

from stream_linreg.cli.app import app
from stream_linreg.errors import StreamLinregError
from tests.training.batches import ALINK, ALINK_CASES

SYNTH = ALINK / "synth.csv"
FEATURES = ("--features", "f0,f1,f2,f3,f4")
LINES = SYNTH.read_text().splitlines(keepends=True)


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        app(list(map(str, arguments)), exit_on_error=False)
        sys.stdout.flush()
        return capfd.readouterr()

    return run


def in_a_process(*arguments, stdin="", before=""):
    code = f"{before}\nfrom stream_linreg.cli.app import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, input=stdin, text=True, capture_output=True, check=False)


def column(output, name, kind=float):
    return [kind(row[name]) for row in csv.DictReader(io.StringIO(output))]


def saved(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    "inputs", [("--vector", "sparse"), ("--vector", "dense"), ("--features", "a,b,c")]
)
def test_alinks_example_in_each_form(run, inputs):
    names = ("--columns", "sparse,dense,a,b,c,y")
    run("fit", ALINK / "example.csv", *names, *inputs, "--label", "y", "-o", "m.json")
    predicted = column(run("predict", "m.json", ALINK / "example.csv", *names).out, "prediction")
    assert predicted == pytest.approx([16.814789, 6.773943, 6.959155, 7.852112], rel=1e-6)


def test_fit_prints_coefficients_and_reports_what_it_left(run, tmp_path):
    rows = "".join(f"id{at},{at},{2 * at + at % 3}\n" for at in range(30))
    (tmp_path / "a.csv").write_text(f"id,x,y\n{rows}id30,5,\nid31,6,soon\n")
    printed = run("fit", "a.csv", "--label", "y", "--ignore", "z")
    lines = [line.split() for line in printed.out.splitlines()]
    assert lines[0] == ["term", "coefficient", "standard", "error", "ratio"]
    assert lines[2][0] == "x"
    assert float(lines[2][1]) == pytest.approx(2, abs=0.02)
    assert ["rows", "30"] in lines
    assert "a.csv line 32: the label 'y' is missing" in printed.err
    assert "a.csv line 33: the label 'y' is 'soon', not a number" in printed.err
    assert "left out 'id'" in printed.err
    assert "no row has the field 'z'" in printed.err


def test_summary_points_out_misspelt_names(run, tmp_path):
    (tmp_path / "a.csv").write_text("id,x,v\n1,2,0:1\n2,3,1:1\n")
    (tmp_path / "a.jsonl").write_text('{"id": 1, "x": 2}\n')
    told = run("summary", "a.csv", "--ignore", "idd", "--categorical", "xx").err
    assert "no row has the field 'idd', which --ignore names" in told
    assert "no row has the field 'xx', which --categorical names" in told
    with pytest.raises(StreamLinregError, match="no row has the vector 'w': the fields are 'id'"):
        run("summary", "a.csv", "--vector", "w")
    assert not run("summary", "a.csv", "--ignore", "id", "--categorical", "x", "--vector", "v").err
    assert list(json.loads(run("summary", "a.jsonl", "--ignore", "id", "--json").out)) == ["x"]
    assert not run("summary", "a.jsonl", "--ignore", "id").err


def test_evaluate_weighs_the_rows_of_files_that_have_the_weight(run, tmp_path):
    (tmp_path / "line.csv").write_text("x,y,w\n0,0,1\n1,1,2\n2,2,3\n")
    (tmp_path / "bare.csv").write_text("x,y\n0,1\n1,4\n")
    (tmp_path / "weighted.csv").write_text("x,y,w\n0,5,2\n1,1,\n")
    run("fit", "line.csv", "--label", "y", "--weight", "w", "-o", "m.json")
    bare = run("evaluate", "m.json", "bare.csv", "--json")
    assert json.loads(bare.out)["mae"] == pytest.approx((1 + 3) / 2)
    assert "in 2 of 2 rows 'w' was not given" in bare.err
    both = run("evaluate", "m.json", "weighted.csv", "bare.csv", "--json")
    assert json.loads(both.out)["mae"] == pytest.approx((2 * 5 + 1 + 3) / 4)
    assert "weighted.csv line 3: the weight 'w' is missing" in both.err


def test_an_ignored_field_of_json_rows_is_not_called_a_misspelling(run, tmp_path):
    rows = (json.dumps({"id": at, "x": at % 5, "y": at % 3}) for at in range(20))
    (tmp_path / "a.jsonl").write_text("\n".join(rows))
    assert run("fit", "a.jsonl", "--label", "y", "--ignore", "id", "-o", "m.json").err == ""
    assert list(saved(tmp_path / "m.json")["coefficients"]) == ["x"]


def test_a_wrong_label_gets_one_line_that_lists_the_fields():
    done = in_a_process("fit", SYNTH, "--label", "Y", *FEATURES)
    assert done.returncode == 1
    assert done.stderr.startswith("stream-linreg: no row has the label 'Y': the fields are 'f0',")
    assert "'y'" in done.stderr
    assert done.stderr.count("\n") == 1


def test_fit_overwrites_no_input(run, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    with pytest.raises(StreamLinregError, match="would be overwritten"):
        run("fit", "a.csv", "--label", "y", "-o", "./a.csv")


def test_a_pipe_sorted_by_class_is_read_twice_through_the_disk(run, tmp_path):
    flags = ("--label", "ym", "--loss", "softmax", *FEATURES)
    run("fit", SYNTH, *flags, "-o", "file.json")
    ordered = "".join([LINES[0], *sorted(LINES[1:], key=lambda line: line.split(",")[8])])
    small = (
        "from stream_linreg.rows.files import source; source.BLOCK_BYTES = 9000\n"
        "from stream_linreg.training.batch import shelf; shelf.MEMORY_BYTES = 1"
    )
    done = in_a_process(
        "fit", "-", *flags, "-o", tmp_path / "pipe.json", stdin=ordered, before=small
    )
    assert done.stderr == ""
    expected = saved(tmp_path / "file.json")["coefficients"]
    assert saved(tmp_path / "pipe.json")["coefficients"] == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_predict_counts_the_levels_that_it_has_not_learned(run, tmp_path, loss):
    (tmp_path / "a.csv").write_text("city,y\n" + "oslo,1\nrome,2\nrome,3\n" * 20)
    (tmp_path / "b.csv").write_text("city\nOslo\noslo\nrome\nParis\n")
    run("fit", "a.csv", "--label", "y", "--loss", loss, "--l1", 0.01, "-o", "m.json")
    assert not run("predict", "m.json", "a.csv").err
    assert "in 2 of 4 rows 'city' had a level" in run("predict", "m.json", "b.csv").err


def test_a_service_is_sent_the_predict_token(run, tmp_path, monkeypatch):
    run("fit", SYNTH, "--label", "y", *FEATURES, "-o", "m.json")

    class Service(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.headers["Authorization"] == "Bearer open" else 401)
            self.end_headers()
            self.wfile.write((tmp_path / "m.json").read_bytes())

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("STREAM_LINREG_PREDICT_TOKEN", "op\nen")
        with pytest.raises(StreamLinregError, match="one line of ASCII"):
            run("predict", url, SYNTH)
        monkeypatch.setenv("STREAM_LINREG_PREDICT_TOKEN", "open\n")
        Thread(target=server.handle_request, daemon=True).start()
        assert run("predict", url, SYNTH).out == run("predict", "m.json", SYNTH).out


def test_the_label_cannot_be_the_vector(run):
    with pytest.raises(StreamLinregError, match="cannot be the --vector"):
        run("fit", SYNTH, "--label", "vec", "--vector", "vec")


def test_predict_keeps_every_line_and_reports_the_odd_ones(run, tmp_path):
    (tmp_path / "a.csv").write_text("x,z,y\n0,0,1\n1,0,3\n2,1,5\n3,0,7\n")
    (tmp_path / "b.csv").write_text('note,x,z\n"a, b",4,0\nc,many,0\nd,1e9,0\ne,2,\n')
    run("fit", "a.csv", "--label", "y", "-o", "m.json")
    printed = run("predict", "m.json", "b.csv")
    assert column(printed.out, "note", str) == ["a, b", "c", "d", "e"]
    cells = column(printed.out, "prediction", lambda cell: cell and round(float(cell), 9))
    assert cells == [9, "", 37, 5]
    assert "b.csv line 3: field 'x' is 'many', not a number" in printed.err
    assert "in 1 of 4 rows 'x' was far outside" in printed.err
    assert "in 1 of 4 rows 'z' was missing" in printed.err


@pytest.mark.parametrize(("label", "loss"), [("yb", "logistic"), ("ym", "softmax")])
def test_classifiers_predict_and_evaluate_as_scikit_learn_judges(run, label, loss):
    run("fit", SYNTH, "--label", label, "--loss", loss, *FEATURES, "--weight", "w", "-o", "m.json")
    out = run("predict", "m.json", SYNTH).out
    actual, weights = column(out, label, str), column(out, "w")
    chances = np.transpose([column(out, f"probability_{name}") for name in sorted(set(actual))])
    picks = column(out, "prediction", str)
    assert column(out, "probability") == chances.max(axis=1).tolist()
    expected = {
        "accuracy": metrics.accuracy_score(actual, picks, sample_weight=weights),
        "log_loss": metrics.log_loss(actual, chances, sample_weight=weights),
    }
    found = json.loads(run("evaluate", "m.json", SYNTH, "--json").out)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    if loss == "logistic":
        auc = metrics.roc_auc_score(actual, chances[:, 1], sample_weight=weights)
        assert found["auc"] == pytest.approx(auc, abs=1e-4)


def test_an_imported_model_is_evaluated_as_scikit_learn_judges(run, tmp_path):
    case = ALINK_CASES["linreg_sparse_plain"]
    with (tmp_path / "alink.csv").open("w", newline="") as table:
        csv.writer(table).writerows(case["model_rows"])
    run("import-alink", "alink.csv", "-o", "m.json")
    found = json.loads(run("evaluate", "m.json", SYNTH, "--json").out)
    pairs = column("".join(LINES), "y"), case["pred"]
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pairs))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(*pairs))
    assert found["r2"] == pytest.approx(metrics.r2_score(*pairs))


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("evaluate", "f0,f1\n1,2\n", "no row has the label 'y': the fields are 'f0', 'f1'"),
        ("evaluate", "f0,y\n1,a\n", "no row can be evaluated"),
        ("predict", "a,b\n1,2\n", "no row can be predicted"),
    ],
)
def test_the_wrong_file_is_refused(run, tmp_path, command, text, message):
    run("fit", SYNTH, "--label", "y", *FEATURES, "-o", "m.json")
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(StreamLinregError, match=message):
        run(command, "m.json", "a.csv")


def test_summary_covers_numbers_text_vectors_and_empty_columns(run, tmp_path):
    (tmp_path / "a.csv").write_text("x,city,none,v\n1,Oslo,,$2$0:4\n-3,Rome,,$2$1:1\n,Oslo,,$2$\n")
    found = json.loads(run("summary", "a.csv", "--vector", "v", "--json").out)
    assert list(found) == ["x", "city", "none", "v[0]", "v[1]"]
    assert list(found["x"].values()) == [2, 1, -1, 8, -3, 1, -2, 4, 2, None]
    assert found["city"]["levels"] == {"Oslo": 2, "Rome": 1}
    assert (found["none"]["count"], found["none"]["missing"]) == (0, 3)
    assert found["v[0]"]["variance"] == pytest.approx(np.var([4, 0, 0], ddof=1))
    assert "2: Oslo, Rome" in run("summary", "a.csv").out


def test_summary_only_counts_a_wide_vector(run, tmp_path):
    (tmp_path / "short.csv").write_text("x,v\n1,0:1\n")
    (tmp_path / "long.csv").write_text("x,v\n1,30000000:1\n")
    found = json.loads(run("summary", "short.csv", "long.csv", "--vector", "v", "--json").out)
    assert {name: seen["count"] for name, seen in found.items()} == {"x": 2, "v": 2}


@pytest.mark.parametrize("name", ["NumAcc1", "NumAcc2", "NumAcc3", "NumAcc4"])
def test_nist_standard_deviations_have_eight_digits(run, shared_data, name):
    case = json.loads((shared_data / "nist/certified.json").read_text())["univariate"][name]
    (found,) = json.loads(
        run("summary", shared_data / "nist" / case["file"], "--json").out
    ).values()
    assert found["variance"] ** 0.5 == pytest.approx(case["sample_sd"], rel=1e-8)
    assert found["mean"] == pytest.approx(case["mean"], rel=1e-14)


@pytest.mark.parametrize(
    "flags",
    [
        ("--label", "y", "--features", "f0"),
        ("--label", "ym", "--loss", "softmax", "--features", "f0,f1"),
        ("--label", "t", "--loss", "aft", "--censor", "event", "--features", "f0,f1"),
    ],
)
def test_a_report_and_a_trace_leave_the_model_as_it_was(run, tmp_path, flags):
    run("fit", SYNTH, *flags, "-o", "plain.json")
    run("fit", SYNTH, *flags, "-o", "m.json", "--report", "fit.html", "--trace", "trace.csv")
    assert (
        saved(tmp_path / "m.json")["coefficients"] == saved(tmp_path / "plain.json")["coefficients"]
    )
    assert "data:image/png;base64,iVBOR" in (tmp_path / "fit.html").read_text()
    header, *steps = csv.reader((tmp_path / "trace.csv").read_text().splitlines())
    trace = np.array(steps, float)
    assert (np.diff(trace[:, header.index("cost")]) < 1e-12).all()
    assert np.abs(trace[-1, [name.startswith("gradient") for name in header]]).max() < 1e-8


def test_names_stay_text_in_the_report(run, tmp_path):
    (tmp_path / "a.csv").write_text("<b>$\\x$,<i>y\n0,0\n1,1\n2,0\n3,1\n")
    run("fit", "a.csv", "--label", "<i>y", "--loss", "logistic", "--report", "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$\\x$" in page
    assert "<b>" not in page
    assert "<i>" not in page


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    # Even with no dashboard, each part answers health checks over HTTP.
    quiet = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **quiet) as running:
        yield running.scheduler_address


@pytest.mark.parametrize(
    "flags",
    [
        ("--label", "y", "--ignore", "vec,svec"),
        ("--label", "ym", "--loss", "softmax", "--vector", "svec", "--weight", "w"),
        ("--label", "yb", "--loss", "svm", *FEATURES, "--l1", "0.01", "--optimizer", "owlqn"),
    ],
)
def test_a_dask_cluster_gives_the_local_fit(run, tmp_path, cluster, flags):
    # Sorted, so that the workers see different classes and levels.
    rows = sorted(LINES[1:], key=lambda line: line.split(",")[8])
    for part in range(3):
        (tmp_path / f"{part}.csv").write_text("".join([LINES[0], *rows[100 * part :][:100]]))
    run("fit", SYNTH, *flags, "-o", "local.json")
    run("fit", "0.csv", "1.csv", "2.csv", *flags, "--dask", cluster, "-o", "dask.json")
    local, shared = saved(tmp_path / "local.json"), saved(tmp_path / "dask.json")
    assert shared["rows"] == 300
    assert shared["coefficients"] == pytest.approx(local["coefficients"], rel=1e-5)


def test_a_workers_error_reaches_the_user(run, cluster):
    with pytest.raises(StreamLinregError, match=r"cannot read .*absent\.csv"):
        run("fit", SYNTH, "absent.csv", "--label", "y", "--dask", cluster)


def test_ctrl_c_ends_a_wait_for_standard_input(run):
    run("fit", SYNTH, "--label", "y", *FEATURES, "-o", "model.json")
    command = [sys.executable, "-m", "stream_linreg", "predict", "model.json", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write("".join(LINES[:30]).encode())
        process.stdin.flush()
        assert all(process.stdout.readline() for _ in range(30))
        time.sleep(0.2)  # For it to begin its wait.
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
