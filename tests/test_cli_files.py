"""Each kind of user's files through the command line, and back in their own format."""

import io as streams
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse
from scipy.signal import lfilter

import boltzkit as bk
from boltzkit import alarms, io
from boltzkit.storage.shards import is_on_disk

pytestmark = pytest.mark.usefixtures("examples")
M = "m.safetensors"


def printed(run, line):
    return json.loads(run(f"{line} --json").out)


def test_a_sensor_s_fault_raises_the_alarm_and_is_blamed(run, monkeypatch):
    run(f"fit pump.csv --time time --rows :400 --alarm 0.02 --hidden 4 --epochs 5 -o {M}")
    facts = printed(run, f"score {M} pump.csv -o s.csv -o s.svg")
    log, table, model = pd.read_csv("pump.csv"), pd.read_csv("s.csv"), bk.load(M)
    frames = log.drop(columns="time")
    assert table["time"].equals(log["time"])
    np.testing.assert_allclose(table["surprise"], -model.score_frames(frames))
    assert (
        "320 frames"
        in run(
            "fit pump.csv --time time --rows :400 --alarm .1 --hidden 1 --epochs 1 -o n.safetensors"
        ).err
    )
    assert facts["threshold"] == pytest.approx(table["surprise"][320:400].max(), abs=1e-4)
    assert table["alarm"][500:550].mean() > 0.7 > 0.1 > table["alarm"][400:500].mean()
    assert table["blame"][500:550].mode()[0] == "flow"
    assert facts["n_alarms"] == table["alarm"].sum()

    log[400:500].to_csv("normal.csv", index=False)
    facts = printed(run, f"score {M} pump.csv --normal normal.csv --alarm 0.1 --smooth 3 -o s.csv")
    normal = alarms.surprise(model, frames[400:500], smooth=3)
    assert facts["threshold"] == pytest.approx(alarms.threshold(normal[6:], 0.1))

    monkeypatch.setattr("sys.stdin", streams.StringIO(Path("frames.jsonl").read_text()))
    live = pd.DataFrame(map(json.loads, run(f"watch {M}").out.splitlines()))
    np.testing.assert_allclose(live["surprise"], -model.score_frames(frames[490:505]), atol=1e-3)
    assert list(live["time"]) == list(log["time"][490:505])
    assert live["next"][0] == pytest.approx(dict(model.predict_next(frames[490:492]).iloc[1]), 1e-4)


def test_a_log_taken_as_rows_names_its_label_column_and_is_plotted_by_its_dates(run):
    pd.read_csv("pump.csv").assign(fault=np.arange(600) // 500).to_csv("log.csv", index=False)
    assert "surprise: 'fault'" in run(f"fit log.csv --rows :400 --hidden 2 --epochs 1 -o {M}").err
    run(f"score {M} log.csv -o s.svg")
    assert "<!-- 2024-Mar-01 -->" in Path("s.svg").read_text()


def test_forecasts_have_their_times_sequences_and_known_inputs(run):
    log = pd.read_csv("pump.csv").assign(run=np.repeat(["=a", "b"], 300))
    log[::-1].to_csv("log.csv", index=False)
    run(f"fit log.csv --sequence run --inputs current --hidden 3 --epochs 2 -o {M}")
    pd.DataFrame({"other": [1, 2], "current": [5.0, 5.5]}).to_csv("plan.csv", index=False)
    assert "--inputs" in run(f"forecast {M} log.csv -o f.csv", 2).err
    run(f"forecast {M} log.csv --inputs plan.csv -o f.csv -o f.png")
    future, pasts = io.read("f.csv"), [log[300:], log[:300]]
    expected = bk.load(M).forecast(
        [past[["pressure", "flow"]] for past in pasts], 2,
        inputs=[past[["current"]] for past in pasts], future_inputs=[5, 5.5] * 2,
    )  # fmt: skip
    np.testing.assert_allclose(future[["pressure", "flow"]], pd.concat(expected))
    assert list(future["run"]) == ["b", "b", "=a", "=a"]
    assert [time[-8:-3] for time in future["time"]] == ["10:00", "10:01", "05:00", "05:01"]
    run(f"forecast {M} log.csv --inputs plan.csv --samples 3 -o f.csv")
    assert list(io.read("f.csv")["sample"]) == [0] * 4 + [1] * 4 + [2] * 4
    run(f"predict {M} log.csv -o p.csv")
    assert list(io.read("p.csv")["time"]) == list(log["time"][::-1])


@pytest.mark.parametrize("name", ["people.xlsx", "people.csv"])
def test_a_spreadsheet_comes_back_filled(run, name):
    read = pd.read_excel if name.endswith("xlsx") else pd.read_csv
    run(f"fit {name} --hidden 6 --epochs 100 -o {M}")
    run(f"impute {M} {name} -o filled-{name}")
    before, after = read(name), read(f"filled-{name}")
    pd.testing.assert_frame_equal(after.mask(before.isna()), before)
    expected = bk.load(M).impute(before.drop(columns="id"))
    pd.testing.assert_frame_equal(after.drop(columns="id"), expected, check_dtype=False, rtol=1e-5)


def test_weights_groups_and_chosen_columns_reach_the_fit(run):
    table = pd.read_csv("people.csv").assign(w=np.arange(300) % 3, town=np.arange(300) // 30)
    table.to_csv("t.csv", index=False)
    run(f"fit t.csv --columns Job,age --weight w --group town --hidden 2 --epochs 2 -o {M}")
    model = bk.RBM(2, n_iter=2, random_state=0)
    model.fit(table[["job", "age"]], sample_weight=table["w"], groups=table["town"])
    np.testing.assert_array_equal(bk.load(M).components_, model.components_)
    expected = model.score(table[["job", "age"]], sample_weight=table["w"])
    assert printed(run, f"score {M} t.csv")["log_likelihood"] == pytest.approx(expected)


def test_an_alignment_gives_sequences_and_effects(run):
    run(f"fit family.fasta --hidden 3 --epochs 3 -o {M}")
    letters = io.read("family.fasta")
    weights, groups = bk.similarity_weights(letters), bk.similarity_groups(letters)
    model = bk.RBM(3, n_iter=3, random_state=0).fit(letters, sample_weight=weights, groups=groups)
    run(f"sample {M} -n 5 --seed 1 -o new.fasta")
    np.testing.assert_array_equal(io.read("new.fasta"), model.sample(5, random_state=1))
    effects = pd.DataFrame(printed(run, f"call {M} mutation_effects family.fasta --rows :1"))
    effects = effects.pivot_table("effect", "site", "label")
    np.testing.assert_allclose(effects, model.mutation_effects(letters[0]), atol=1e-5)
    Path("gappy.fa").write_text(">a b\nLPPGXEKRMSRSSGRVYYFN\n")
    run(f"impute {M} gappy.fa -o whole.fa")
    assert Path("whole.fa").read_text() == ">a b\nLPPGWEKRMSRSSGRVYYFN\n"


def test_text_keeps_its_vocabulary(run):
    run(f"fit news.txt --hidden 4 --epochs 60 -o {M}")
    words, model = io.read_data("news.txt").recipe.vocabulary, bk.load(M)
    queries = ("knead", "dough"), ("pilot", "runway")
    counts = sparse.csr_array([np.isin(words, query) for query in queries], dtype=int)
    assert printed(run, f"score {M} queries.txt")["perplexity"] == model.perplexity(counts)
    run(f"sample {M} -n 3 --words 7 --seed 0 -o new.txt")
    drawn = model.sample(3, totals=7, random_state=0)
    np.testing.assert_array_equal(io.read("new.txt", like=model).toarray(), drawn)
    topics = printed(run, f"call {M} top_features --set n=2")
    assert [list(topic.values()) for topic in topics] == model.top_features(2, words).tolist()
    found = pd.DataFrame(printed(run, f"search {M} queries.txt --in news.txt -n 3"))
    distances = np.linalg.norm(
        model.transform(io.read("news.txt")) - model.transform(counts)[1], axis=1
    )
    np.testing.assert_allclose(found["distance"][3:], np.sort(distances)[:3], atol=1e-5)
    assert list(found["match line"]) == list(found["match"] + 1)


def test_ratings(run):
    table = pd.read_csv("ratings.csv").astype({"user": str})
    table.loc[0, "user"] = "ann"
    table[:2500].to_csv("train.csv", index=False)
    table[2500:].to_csv("test.csv", index=False, header=False)
    run(f"fit train.csv --model ratings --hidden 4 --epochs 5 -o {M}")
    pairs, stars = table[["user", "film"]], table["stars"]
    model = bk.RatingRBM(4, n_iter=5, random_state=0).fit(pairs[:2500], stars[:2500])
    facts = printed(run, f"score {M} test.csv")
    assert facts["log_likelihood"] == pytest.approx(model.score(pairs[2500:], stars[2500:]))
    run(f"predict {M} test.csv --probabilities -o p.csv")
    guesses = pd.read_csv("p.csv")
    np.testing.assert_allclose(guesses["prediction"], model.predict(pairs[2500:]))
    np.testing.assert_allclose(guesses["p(5)"], model.predict_proba(pairs[2500:])[:, -1])
    best = printed(run, f"recommend {M} --user 7 -n 3")
    assert [row["item"] for row in best] == list(model.recommend("7", 3))
    Path("mine.csv").write_text("user,film,stars\nme,0,5\nme,1,1\n")
    best = printed(run, f"recommend {M} --ratings mine.csv -n 3")
    assert [row["item"] for row in best] == list(model.recommend_from({0: 5, 1: 1}, 3))
    run(f"recommend {M} -n 2 -o all.csv")
    assert len(pd.read_csv("all.csv")) == 2 * 101


def test_music_comes_back_as_midi(run):
    assert "rnnrbm" in run(f"fit tunes --rate 4 --hidden 4 --epochs 1 -o {M}").err
    run(f"sample {M} -n 1 --frames 20 --seed 0 -o new.mid")
    (roll,) = bk.load(M).sample(1, 20, random_state=0)
    np.testing.assert_array_equal(io.read("new.mid", rate=4)[0], np.trim_zeros(roll, axis=0))
    run(f"forecast {M} tunes --frames 8 -o more")
    assert len(list(Path("more").glob("*.mid"))) == 8


def test_a_video_keeps_its_frame_size_and_gives_a_gif(run):
    run(f"fit balls.gif --size 8 --model crbm --hidden 3 --epochs 1 -o {M}")
    run(f"forecast {M} balls.gif --rows :10 --frames 3 -o f.gif -o f.npy -o f.mp4")
    expected = bk.load(M).forecast([io.read("balls.gif", size=8)[0][:10]], 3)
    np.testing.assert_array_equal(np.load("f.npy"), expected)
    with Image.open("f.gif") as video:
        np.testing.assert_allclose(
            np.asarray(video.convert("L"))[::15, ::15], expected[0][0], atol=1
        )


def test_images_come_back_as_a_folder(run):
    run(f"fit digits --hidden 3 --epochs 1 -o {M}")
    run(f"sample {M} -n 12 --seed 0 -o new")
    model = bk.load(M)
    np.testing.assert_array_equal(io.read("new").reshape(12, 64), model.sample(12, random_state=0))
    run(f"transform {M} digits/3 -o h.csv")
    assert pd.read_csv("h.csv")["file"][9] == "digits/3/10.png"
    run(f"call {M} inverse_transform h.csv -o back.npy")
    expected = model.inverse_transform(model.transform(io.read("digits/3")))
    np.testing.assert_allclose(np.load("back.npy"), expected, 1e-4)


def test_spins_compare_and_other_methods(run):
    run("from-weights couplings.npy fields.npy --model machine -o true.safetensors")
    log_z = printed(run, "call true.safetensors log_partition")["value"]
    assert log_z == pytest.approx(np.log(2) + 11 * np.log(2 * np.cosh(0.5)), abs=1e-4)
    run(f"fit spins.npy --model dbm --hidden 2,2 --epochs 2 -o {M}")
    models = {name: bk.load(name) for name in (M, "true.safetensors")}
    expected = bk.compare(models, np.load("spins.npy")).reset_index().to_dict("records")
    assert printed(run, f"compare {M} true.safetensors spins.npy") == expected
    run("call true.safetensors couplings_ -o j.npy")
    np.testing.assert_array_equal(np.load("j.npy"), np.load("couplings.npy"))
    Path("edges.csv").write_text("from,to\n0,1\n1,2\n")
    run(f"fit spins.npy --model machine --edges edges.csv --set l1=0.01 --epochs 2 -o {M}")
    assert (bk.load(M).couplings_.nnz, bk.load(M).l1) == (4, 0.01)
    run(f"fit spins.npy --hidden 2 --epochs 1 -o {M}")
    run(f"call {M} partial_fit spins.npy --rows :50 -o n.safetensors")
    updated = bk.load(M).partial_fit(np.load("spins.npy")[:50])
    np.testing.assert_array_equal(bk.load("n.safetensors").components_, updated.components_)


@pytest.fixture(scope="module")
def table_model(example_folder):
    data = io.read_data(example_folder / "people.csv")
    data.recipe.give_to(model := bk.RBM(2, n_iter=1, random_state=0))
    return model.fit(data.values)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit people.csv --drop wage -o n.safetensors", "lacks the column 'wage'. It has 'id'"),
        ("fit people.csv --rows 400 -o n.safetensors", "START:STOP"),
        ("fit people.csv --rows 400: -o n.safetensors", "none of the rows"),
        ("fit people.csv news.txt -o n.safetensors", "of one kind"),
        ("fit news.txt --drop a -o n.safetensors", "--drop does not apply to texts"),
        ("fit spins.npy --order 2 -o n.safetensors", "--order does not apply to --model rbm"),
        ("fit spins.npy --model wrbm --alarm 0.1 -o n.safetensors", "whole sequences"),
        ("fit spins.npy --model rbm --target fields.npy -o n.safetensors", "takes no --target"),
        (f"impute {M} people.csv -o people.csv", "also an input"),
        (f"transform {M} digits -o digits/3/1.png", "also an input"),
        (f"sample {M} -o new.mid", "must be one of"),
        (f"sample {M} --frames 3 -o new.csv", "--frames does not apply"),
        (f"score {M} pump.csv", "lacks the column 'job'"),
        (f"score {M} news.txt", "not fitted on text"),
        (f"score {M} people.csv --alarm 0.1 -o s.csv", "--normal"),
        (f"forecast {M} people.csv -o f.csv", "causal model"),
        (f"recommend {M}", "--model ratings"),
        (f"predict {M} people.csv", "with a target"),
        (f"plot {M} --kind activity -o p.png", "needs DATA"),
        (f"call {M} save", "has no 'save'"),
        (f"call {M} free_energy", "free_energy takes X"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(run, table_model, line, message):
    table_model.save(M)
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    (error,) = run(line, 2).err.splitlines()
    assert message in error
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_months_go_on_as_months_and_progress_is_logged(run):
    months = pd.date_range("2022-01-31", periods=24, freq="ME")
    pd.DataFrame({"month": months, "sales": np.sin(np.arange(24))}).to_csv("t.csv", index=False)
    log = run(f"fit t.csv --model crbm --hidden 2 --epochs 1 --progress -o {M}").err
    assert log.index("'month'") < log.index("training 100%") < log.index("Wrote")
    run(f"forecast {M} t.csv --frames 2 -o f.csv")
    assert list(pd.read_csv("f.csv")["month"]) == ["2024-01-31", "2024-02-29"]


def test_a_library_s_absence_and_a_late_mistake_get_one_line(run, monkeypatch):
    Path("t.csv").write_text("1,2\n3,inf\n")
    assert run(f"fit t.csv -o {M}", 2).err.count("\n") == 1
    monkeypatch.setitem(sys.modules, "mido", None)
    assert run(f"fit tunes -o {M}", 2).err.endswith("pip install '.[midi]'\n")


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_shards_stay_on_disk_and_give_the_whole_array_s_model(run, suffix):
    rows = np.load("spins.npy")
    Path("shards").mkdir()
    for number, part in zip((1, 2, 10), np.split(rows, [700, 1500]), strict=True):
        io.write(f"shards/{number}{suffix}", part)
    assert is_on_disk(io.read("shards"))
    run(f"fit shards --hidden 3 --epochs 2 -o {M}")
    model = bk.load(M)
    assert model.score(rows) == pytest.approx(
        bk.RBM(3, n_iter=2, random_state=0).fit(rows).score(rows), abs=0.05
    )
    run(f"transform {M} shards -o h.npy")
    np.testing.assert_array_equal(np.load("h.npy"), model.transform(rows))
    assert printed(run, f"score {M} shards --rows 1000:")["log_likelihood"] == model.score(
        rows[1000:]
    )


@pytest.mark.parametrize("shape", [(10, 4), (2, 5, 4)])
def test_shards_of_sequences_stay_on_disk_too(run, shape):
    parts = np.random.default_rng(0).normal(size=(3, *shape))
    Path("shards").mkdir()
    for number, part in enumerate(parts):
        np.save(f"shards/{number}.npy", part)
    assert is_on_disk(io.read_data("shards", purpose="sequences").values)
    run(f"fit shards --model crbm --hidden 2 --epochs 1 -o {M}")
    sequences = parts.reshape(-1, *shape[-2:])
    model = bk.CRBM(2, n_iter=1, random_state=0).fit(sequences)
    for line, expected in {
        "predict": model.predict_next(sequences),
        "transform": model.transform(sequences),
        "denoise": model.denoise(sequences),
        "impute": sequences,
        "forecast --frames 2": model.forecast(sequences, 2),
        "score": -model.score_frames(sequences),
    }.items():
        run(f"{line} {M} shards -o out.npy")
        np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-5, err_msg=line)


def torchrun(line):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command += f"--local-addr=127.0.0.1 -m boltzkit {line} --json".split()
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads(done.stdout), done.stderr


def test_under_torchrun_one_rank_prints_and_writes(run):
    facts, said = torchrun(f"fit spins.npy --epochs 2 --hidden 2 -o {M}")
    assert (facts["n_updates"], said.count("Wrote")) == (bk.load(M).n_updates_, 1)
    assert bk.load(M).n_updates_ == bk.RBM(2, n_iter=2).fit(np.load("spins.npy")).n_updates_ // 2
    assert not list(Path().glob("*checkpoint*"))


def test_under_torchrun_a_score_s_chains_are_shared_out(run):
    weights = np.random.default_rng(0).normal(0, 0.1, (40, 64))
    bk.RBM.from_weights(weights, np.zeros(64), np.zeros(40), random_state=0).save(M)
    alone = printed(run, f"score {M} digits.npz:test")
    shared, _ = torchrun(f"score {M} digits.npz:test -o s.npy")
    # The second rank's chains have noise of their own, which moves the estimate within its error.
    assert 0 < abs(shared["log_likelihood"] - alone["log_likelihood"]) < 6 * alone["stderr"]
    assert np.load("s.npy").mean() == pytest.approx(-shared["log_likelihood"])


def test_a_camera_clip_s_forecast_starts_from_its_last_frame(run):
    steps = np.random.default_rng(0).normal(size=(150, 36, 36))
    io.write("clip.gif", (128 + 20 * lfilter([0.3], [1, -0.95], steps, axis=0)).astype(np.uint8))
    assert "short clip" in run(f"fit clip.gif --rows :100 --epochs 40 -o {M}").err
    run(f"forecast {M} clip.gif --frames 1 -o f.npy")
    last = io.read("clip.gif")[0][-1]
    assert np.corrcoef(np.load("f.npy").ravel(), last.ravel())[0, 1] > 0.8


def test_a_first_frame_raises_no_alarm_for_its_lack_of_a_past(run):
    np.save(
        "wave.npy",
        100 * np.cos(np.arange(400)[:, None] / 9) + np.random.default_rng(0).normal(size=(400, 1)),
    )
    run(f"fit wave.npy --model crbm --hidden 2 --epochs 1 --alarm 0.02 -o {M}")
    level = printed(run, f"score {M} wave.npy --rows :9 -o s.csv")["threshold"]
    first = pd.read_csv("s.csv").iloc[0]
    assert (first["surprise"] > level, first["alarm"]) == (True, 0)


@pytest.mark.parametrize("kind", ["dbn", "dbm"])
def test_a_classifier_learns_from_blank_targets_too(run, kind):
    run(f"fit people.csv --target job --model {kind}-classifier --hidden 4,3 --epochs 2 -o {M}")
    table = pd.read_csv("people.csv").drop(columns="id")
    jobs, model = (
        table.pop("job"),
        getattr(bk, f"{kind.upper()}Classifier")((4, 3), n_iter=2, random_state=0),
    )
    known = jobs.notna()
    model.fit(table[known], jobs[known], table[~known])
    guesses = pd.DataFrame(printed(run, f"predict {M} people.csv --probabilities"))
    np.testing.assert_allclose(guesses.filter(like="p("), model.predict_proba(table), 1e-5)
    assert list(guesses["prediction"]) == list(model.predict(table))
    assert printed(run, f"score {M} people.csv")["accuracy"] == model.score(
        table[known], jobs[known]
    )


def test_amounts_get_a_regressor_and_arrays_a_file_of_targets(run):
    rows = np.load("spins.npy")[:100]
    np.save("sums.npy", np.load("spins.npy").sum(1) / 7)
    said = run(f"fit spins.npy --rows :100 --target sums.npy --hidden 4 --epochs 2 -o {M}").err
    assert "regressor" in said
    model = bk.DeepKernelRegressor(4, n_iter=2, random_state=0).fit(rows, rows.sum(1) / 7)
    guesses = pd.DataFrame(printed(run, f"predict {M} spins.npy --rows :100"))
    np.testing.assert_allclose(guesses.T, model.predict(rows, return_std=True), 1e-5)
    facts = printed(run, f"score {M} spins.npy --rows :100 --target sums.npy")
    assert facts["r2"] == pytest.approx(model.score(rows, rows.sum(1) / 7))


def test_one_shot_takes_new_classes_from_folders(run):
    known, new = " ".join(f"digits/{k}" for k in range(8)), ["digits/8/1.png", "digits/9/1.png"]
    run(f"fit {known} --target folder --model one-shot --hidden 8,4 --epochs 2 -o {M}")
    for name, path in zip(("eight", "nine"), new, strict=True):
        Path("few", name).mkdir(parents=True)
        Path("few", name, "1.png").write_bytes(Path(path).read_bytes())
    expected = bk.load(M).adapt(io.read(new), ["eight", "nine"]).predict(io.read("digits/9"))
    run(f"call {M} adapt few -o n.safetensors")
    for line in (f"predict {M} digits/9 --examples few", "predict n.safetensors digits/9"):
        assert [row["prediction"] for row in printed(run, line)] == list(expected)


def test_hash_codes_are_searched_in_the_index_or_in_a_file(run):
    run(f"fit news.txt --model hashing --bits 6 --hidden 8 --epochs 2 -o {M}")
    model = bk.load(M)
    codes, query = (
        model.transform(io.read("news.txt")),
        model.transform(io.read("queries.txt", like=model))[0],
    )
    near = np.flatnonzero((codes != query).sum(1) <= 2)
    for among in ("", "--in news.txt"):
        found = pd.DataFrame(printed(run, f"search {M} queries.txt --rows :1 --radius 2 {among}"))
        assert sorted(found["match"]) == near.tolist()
        assert list(found["distance"]) == sorted((codes[near] != query).sum(1))
    run(f"call {M} add queries.txt -o n.safetensors")
    assert bk.load("n.safetensors").n_samples_fit_ == 302


@pytest.mark.parametrize("options", ["autoencoder", "nca --target folder"])
def test_codes_are_written_and_drawn(run, options):
    run(f"fit digits --model {options} --hidden 6,2 --epochs 1 -o {M}")
    run(f"transform {M} digits -o codes.npy")
    np.testing.assert_array_equal(np.load("codes.npy"), bk.load(M).transform(io.read("digits")))
    run(f"plot {M} digits --target folder -o map.svg")
    assert "<!-- 9 -->" in Path("map.svg").read_text()
    assert printed(run, f"info {M}")["reads"]["size"] == [8, 8]
