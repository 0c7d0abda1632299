import shutil

import pytest

from fairseq_cwr.cli import main
from fairseq_cwr.experiment.checks import check_scoring
from fairseq_cwr.experiment.search import build_searches
from fairseq_cwr.textfile import read_lines, write_lines
from tests.support.studies import TRAIN_FLAGS, make_corpus_config, plan_config, write_config


def plan_flags_by_system(config):
    return {
        entry.system: [s.flags for s in entry.settings] for entry in plan_config(config).entries
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seed": 1}, "unknown key 'seed'; use seeds"),
        ({"systems": {"wr": {"rate": 0.1}}}, "systems.wr: unknown key 'rate'; use rates"),
        ({"systems": {"a": {"method": "cwrl"}}}, "Unknown method 'cwrl'"),
        ({"systems": ["none", "cwr_l"]}, "System cwr_l: The system has no flags, and its name"),
        ({"systems": ["none", "none"]}, "duplicate value 'none'"),
        ({"systems": {"a": "--dropuot 0.1"}}, "unrecognized arguments: --dropuot"),
        ({"systems": {"a": "--arch bert"}}, "invalid choice: 'bert'"),
        ({"systems": {"a": "--perturb-rate 0.1"}}, "--perturb-rate needs a `method`"),
        ({"systems": {"a": {"rates": 0.1}}}, "`rates` needs a method"),
        ({"systems": {"wr": {"rates": [0.1, 1.5]}}}, "between 0 and 1, not 1.5"),
        ({"systems": {"wr": {"rates": "0,1"}}}, "cannot parse '0,1'"),
        ({"systems": {"wr": {"rates": {"other": 0.1}}}}, "must be the corpus names toy"),
        ({"systems": {"a": {"search": {"dropout": [0]}}}}, "'dropout' is not a flag"),
        ({"systems": {"a": {"search": {f"--f{n}": [0, 1] for n in range(60)}}}}, "1000 settings"),
        ({"systems": {"a": {"search": [{"--lr": [1, 2]}, {"--lr": 2}]}}}, "duplicate setting"),
        ({"systems": {"a": "--valid-subset test"}}, "Remove --valid-subset"),
        ({"systems": {"a": "--valid-sub test"}}, "unrecognized arguments: --valid-sub"),
        ({"systems": {"a": "--max-epoch 0"}}, "would never end"),
        ({"systems": {"wr": {"rates": {"*": 0.1, "tyo": 0.2}}}}, "must be the corpus names toy"),
        ({"rates": 0.1}, "No system takes its rate from the study's `rates`"),
        ({"choose_by": "loss"}, "needs a system with several settings"),
        ({"systems": {"a": {"method": "wr", "flags": "--perturb-method lm"}}}, "overrides `method"),
        ({"systems": {"a": {"flags": "--lr 1", "search": {"--lr": [2, 3]}}}}, "overrides its flag"),
        ({"systems": {"a": {"flags": {"--dropuot": False}}}}, "removes no shared flag"),
        ({"flags": f"{TRAIN_FLAGS} --embed-noise-scope sentence"}, "needs --embed-noise rpn"),
        ({"systems": {"a": "--keep-best-checkpoints 2"}}, "needs `keep_checkpoints"),
        ({"average": 2, "systems": {"a": "--best-checkpoint-metric ppl"}}, "has no effect with"),
        ({"decode": "--data other"}, "Remove --data from `decode`"),
        ({"flags": "--lr '0.1"}, "No closing quotation"),
        ({"seeds": [1, 2, 1]}, "seeds: duplicate value 1"),
        ({"baseline": "wr"}, "unknown `baseline` 'wr'; use one of none"),
        ({"metrics": "accuracy"}, "not a metric for translation"),
        ({"decode": "--baem 5"}, "unrecognized arguments: --baem"),
        ({"resources": {"slurm": {"partiton": "gpu"}}}, "partiton"),
        ({"corpora": {"a": {"source": "xx"}}}, "Corpus a: Missing target, train, valid"),
        ({"corpora": {"a": {"data": ".", "first": 5}}}, "`first` cannot be combined with `data`"),
    ],
)
def test_invalid_config_is_rejected_before_any_write(raw_corpus, tmp_path, capsys, keys, message):
    config = write_config(tmp_path, make_corpus_config(raw_corpus), **keys)
    assert main(["experiment", str(config), "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [("seeds: 1\nseeds: 2\n", "line 2, is not valid YAML: duplicate key seeds"), ("", "expected")],
)
def test_invalid_yaml_is_rejected(tmp_path, capsys, text, message):
    (tmp_path / "study.yaml").write_text(text)
    assert main(["experiment", str(tmp_path / "study.yaml"), "--dry-run"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tokenize": "intl", "metrics": "chrf"}, "needs bleu among the `metrics`"),
        ({"tokenize": "ja-mecab"}, "ja-mecab tokeniser is not installed"),
        ({"prepare": "--out=other"}, "Remove --out=other from `prepare`"),
    ],
)
def test_invalid_corpus_key_is_rejected(raw_corpus, tmp_path, capsys, monkeypatch, keys, message):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    config = write_config(tmp_path, make_corpus_config(raw_corpus, **keys))
    assert main(["experiment", str(config), "--dry-run"]) == 1
    assert message in capsys.readouterr().err


def test_shared_noise_flags_apply_only_to_systems_that_use_them(raw_corpus, tmp_path):
    shared = {
        "--perturb-target-rate": {"wr", "cwr"},
        "--perturb-rate": {"wr", "cwr"},
        "--perturb-alpha": {"sr"},
        "--perturb-candidates": {"cwr"},
        "--consistency-form": {"R-Drop"},
        "--embed-noise-scope": {"rpn"},
        "--embed-noise-rate": {"rpn", "sapn"},
    }
    flags = f"{TRAIN_FLAGS} --perturb-target-rate 0.1"
    flags += " --embed-noise-scope sentence --embed-noise-rate 0.1"
    flags += " --perturb-rate 0.2 --perturb-alpha 0.5 --perturb-candidates tokens"
    flags += " --consistency-form symmetric"
    systems = dict.fromkeys(("none", "sr", "wr", "cwr", "rpn", "sapn"))
    systems["R-Drop"] = "--consistency-weight 1"
    config = write_config(tmp_path, make_corpus_config(raw_corpus), flags=flags, systems=systems)
    actual = plan_flags_by_system(config)
    assert {flag: {name for name in actual if flag in actual[name][0]} for flag in shared} == shared
    assert main(["experiment", str(config), "--dry-run"]) == 0


def test_system_flag_applies_only_to_settings_that_use_it(raw_corpus, tmp_path):
    system = {"flags": "--embed-noise-scope sentence", "search": {"--embed-noise": ["rpn", "sapn"]}}
    config = write_config(tmp_path, make_corpus_config(raw_corpus), systems={"noise": system})
    actual = ["--embed-noise-scope" in flags for flags in plan_flags_by_system(config)["noise"]]
    assert actual == [True, False]


def test_unscorable_reference_is_rejected_before_training(raw_corpus, tmp_path, capsys):
    corpus = shutil.copytree(raw_corpus, tmp_path / "raw")
    (corpus / "test.en").write_text((corpus / "test.en").read_text().replace("the", "<unk>"))
    config = write_config(tmp_path, make_corpus_config(corpus))
    assert main(["experiment", str(config), "--out", str(tmp_path / "out")]) == 1
    assert "the test reference has unknown-word tokens" in capsys.readouterr().err
    assert not (tmp_path / "out" / "runs").exists()


def test_data_bin_with_other_casing_than_reference_is_rejected(data_bin, tmp_path, capsys):
    shutil.copy(data_bin / "valid.xx", tmp_path)
    write_lines(tmp_path / "valid.en", map(str.capitalize, read_lines(data_bin / "valid.en")))
    config = write_config(tmp_path, {"data": str(data_bin), "valid": "valid"})
    assert main(["experiment", str(config), "--out", str(tmp_path / "out")]) == 1
    assert "target side of the data-bin is lower-cased" in capsys.readouterr().err
    [run] = build_searches(plan_config(config))[0].final_runs
    check_scoring(run, force=True)
    assert not run.directory.exists()


def test_non_empty_output_directory_is_rejected(raw_corpus, tmp_path, capsys):
    config = write_config(tmp_path, make_corpus_config(raw_corpus))
    assert main(["experiment", str(config), "--out", str(tmp_path)]) == 1
    assert "is not empty and has no study.json" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [config]


def test_yaml_scalars_stay_strings(raw_corpus, tmp_path):
    config = write_config(tmp_path, make_corpus_config(raw_corpus))
    text = config.read_text().split("systems:")[0]
    text += (
        "systems:\n  no: --lr=1e-4 \\\n    --stop-min-lr\xa0-1\n  1.10: {search: {--lr: [1e-4]}}\n"
    )
    config.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    actual = plan_flags_by_system(config)
    assert actual["no"][0]["--lr"] == actual["1.10"][0]["--lr"] == ("1e-4",)
    assert actual["no"][0]["--stop-min-lr"] == ("-1",)


def test_baseline_needs_no_flags_at_any_position(raw_corpus, tmp_path):
    config = write_config(
        tmp_path, make_corpus_config(raw_corpus), systems=["wr", "plain"], baseline="plain"
    )
    assert plan_flags_by_system(config)["plain"][0]["--perturb-method"] == ("none",)


def test_plan_merges_flags_in_order_and_sets_each_rate_flag(raw_corpus, tmp_path):
    systems = {
        "plain": {"flags": {"--share-all-embeddings": False, "--lr": 3}},
        "SR": None,
        "rpn": {"search": {"--dropout": [0.3, 0.4]}},
        "wr": "--perturb-rate 0.7",
        "lm": {"search": [{"--lr": [4, 5], "--perturb-rate": 0.7}, {"--lr": 6}]},
    }
    corpus = make_corpus_config(raw_corpus, flags="--lr 2")
    actual = plan_flags_by_system(write_config(tmp_path, corpus, systems=systems, rates=[0.1, 0.2]))

    def get_values(system, *names):
        return [tuple(" ".join(flags[name]) for name in names) for flags in actual[system]]

    assert get_values("plain", "--perturb-method", "--lr") == [("none", "3")]
    assert "--share-all-embeddings" not in actual["plain"][0]
    assert get_values("SR", "--perturb-alpha", "--lr") == [("0.1", "2"), ("0.2", "2")]
    assert get_values("rpn", "--perturb-method", "--dropout", "--embed-noise-rate") == [
        ("none", dropout, rate) for dropout in ("0.3", "0.4") for rate in ("0.1", "0.2")
    ]
    assert get_values("wr", "--perturb-rate") == [("0.7",)]
    assert get_values("lm", "--lr", "--perturb-rate") == [
        *[("4", "0.7"), ("5", "0.7")],
        *[("6", "0.1"), ("6", "0.2")],
    ]


def test_setting_key_depends_only_on_training_inputs(raw_corpus, tmp_path):
    corpus_copy = shutil.copytree(raw_corpus, tmp_path / "copy")

    def plan_key(corpus=None, **keys):
        config = write_config(tmp_path, corpus or make_corpus_config(corpus_copy), **keys)
        return plan_config(config).entries[0].settings[0].key

    original_key = plan_key()
    assert original_key == plan_key(make_corpus_config(raw_corpus))
    assert original_key == plan_key(systems={"renamed": "--lr 1e-2 --log-interval 5"}, seeds=[4, 5])
    (tmp_path / "transformer").mkdir()
    assert original_key == plan_key(decode="--beam 2", metrics="chrf")

    changed_keys = [
        plan_key(flags=f"{TRAIN_FLAGS} --lr 0.02"),
        plan_key(average=2),
        plan_key(resources={"processes": 2}),
        plan_key(make_corpus_config(corpus_copy, first=100)),
        plan_key(make_corpus_config(corpus_copy, source="en", target="xx")),
        plan_key(make_corpus_config(corpus_copy, prepare="--vocab-size 421")),
    ]
    for contents in ("one", "two"):
        (tmp_path / "start.pt").write_text(contents)
        changed_keys.append(plan_key(flags=f"{TRAIN_FLAGS} --finetune-from-model start.pt"))
    (corpus_copy / "train.en").write_text(
        (corpus_copy / "train.en").read_text().replace("the", "a", 1)
    )
    changed_keys.append(plan_key())
    assert len({original_key, *changed_keys}) == len(changed_keys) + 1


def test_keys_are_stable_across_releases(tmp_path):
    for name in (
        f"{s}.{language}" for s in ("train", "valid", "test") for language in ("xx", "en")
    ):
        (tmp_path / name).write_bytes(b"text\n")
    study = plan_config(
        write_config(tmp_path, make_corpus_config(tmp_path), flags="--lr 0.5", systems=["wr"])
    )
    corpus, [setting] = study.corpora["toy"], study.entries[0].settings
    keys = corpus.key, corpus.decoding_key, setting.key
    assert keys == ("57001d9af8ef", "4dd8e6b178ac", "021519f28206")
    flags = "--lr 0.5 --perturb-candidates lattice"
    study = plan_config(
        write_config(tmp_path, make_corpus_config(tmp_path), flags=flags, systems=["wr", "cwr"])
    )
    assert [entry.settings[0].key for entry in study.entries] == ["3af257744b55", "ff4c4c100709"]


def test_dry_run_lists_runs_and_writes_nothing(raw_corpus, tmp_path, capsys):
    keys = {"systems": ["none", "wr"], "rates": [0.1, 0.2, 0.3], "seeds": [1, 2]}
    config = write_config(tmp_path, make_corpus_config(raw_corpus), **keys)
    assert main(["experiment", str(config), "--out", str(tmp_path / "out"), "--dry-run"]) == 0
    listing = capsys.readouterr().out
    assert listing.count("fairseq-train ") == 5
    assert listing.endswith("toy, wr, best setting, seed 2\n6 runs: 6 waiting.\n")
    assert not (tmp_path / "out").exists()
