"""`cbench score` agrees with reference tools, and reads or rejects each input format."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest
import pytrec_eval

import cbench
from tests.support.trec_measures import TREC_MEASURES

TREC_NAMES = TREC_MEASURES | {"infap": "infAP"}
RUN = "1 Q0 a 1 3 tag\n1 Q0 b 2 2 tag\n1 Q0 c 3 1 tag\n2 Q0 a 1 2 tag\n2 Q0 d#1 2 1 tag\n"
QRELS = "1 0 a 0\n1 0 c 1\n2 0 a 0\n2 0 d#1 2\n"
RANKING = "10,1,2,3\n11,1,4,3\n12,2,3,4\n"
LISTS = "10,3\n11,4\n12,\n"
# In each pair of files, the only relevant items rank third and second.
MRR = pytest.approx((1 / 3 + 1 / 2) / 2)


def score_contents(ranking, truth, *metrics):
    for name, content in {"ranking": ranking, "truth": truth}.items():
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return cbench.score("ranking", "truth", metrics=metrics)


class TestReferenceResults:
    def test_cbvrp_example_reproduces_the_published_metrics(self, find_real_data, cli):
        directory = find_real_data("cbvrp-example")
        files = directory / "predict_val_c3d-pool5.csv", "--truth", directory / "relevance_val.csv"
        expected_metrics = {
            "hit@5": 0.233796,
            "hit@10": 0.3125,
            "hit@20": 0.408565,
            "hit@30": 0.488426,
        }
        expected_metrics |= {"recall@50": 0.091725, "recall@100": 0.144687}
        expected_metrics |= {"recall@200": 0.215993, "recall@300": 0.2673}
        output = cli.run_json("score", *files)
        assert {
            name: round(output["metrics"][name], 6) for name in expected_metrics
        } == expected_metrics
        assert output["queries"] == 864

    def test_metrics_match_trec_eval_on_its_test_files(self, find_real_data):
        directory = find_real_data("trec-eval")
        metrics = cbench.score(directory / "results.test", directory / "qrels.test").metrics
        expected_metrics = {"map": 0.1785, "precision@10": 0.3, "recall@100": 0.498, "mrr": 0.4064}
        expected_metrics |= {"ndcg@10": 0.3016, "infap": 0.1785}
        assert {name: round(value, 4) for name, value in metrics.items()} == expected_metrics

    def test_xinfap_equals_sample_eval_for_every_topic(self, find_real_data):
        directory = find_real_data("trecvid-2021")
        rows = map(str.split, (directory / "expected.txt").read_text().splitlines())
        expected = {row[1]: float(row[2]) for row in rows if row[:1] == ["infAP"]}
        scores = cbench.score(directory / "run.txt", directory / "qrels.txt")
        values = {**scores.values["xinfap@1000"], "all": scores.metrics["xinfap@1000"]}
        assert {topic: round(value, 4) for topic, value in values.items()} == expected


def generate_case(seed):
    rng = np.random.default_rng(seed)
    items = [f"d{number}" for number in range(60)] + ["é", "Z"]

    def sample_items(values):
        selected_items = rng.choice(items, rng.integers(1, 50), replace=False).tolist()
        return {item: rng.choice(values).item() for item in selected_items}

    # pytrec_eval can hang on a topic in which nothing is judged, so each has one judged item.
    qrels = {
        f"{topic}": sample_items([-1, 0, 0, 1, 2, 5] if topic % 5 else [0]) | {"d0": 0}
        for topic in range(12)
    }
    run = {f"{topic}": sample_items(np.arange(-4, 5) / 2) for topic in range(2, 14)}
    lines = [
        f"{topic} Q0 {item} 0 {score} x\n" for topic in run for item, score in run[topic].items()
    ]
    return qrels, run, "".join(rng.permutation(lines))


@pytest.mark.parametrize("seed", range(15))
def test_each_topic_agrees_with_pytrec_eval(seed):
    qrels, run, run_text = generate_case(seed)
    qrels_text = "".join(
        f"{topic_id} 0 {item} {grade}\n"
        for topic_id in qrels
        for item, grade in qrels[topic_id].items()
    )
    scores = score_contents(run_text, qrels_text, *TREC_NAMES)
    expected = pytrec_eval.RelevanceEvaluator(qrels, set(TREC_NAMES.values())).evaluate(run)
    for name, trec_name in TREC_NAMES.items():
        expected_values = {topic: expected.get(topic, {}).get(trec_name, 0) for topic in qrels}
        assert scores.values[name] == pytest.approx(expected_values, abs=1e-9)
        assert scores.metrics[name] == pytest.approx(np.mean(list(expected_values.values())))
    assert (scores.queries, scores.unranked) == (12, 2)


def compute_reference_xinfap(grades, scores, k):
    """Apply the formula of docs/metrics.md. An item's stratum is the length of its id."""

    def count_judgements(items, stratum):
        pooled_grades = [grades[item] for item in items if item in grades and len(item) == stratum]
        return (
            len(pooled_grades),
            sum(grade >= 0 for grade in pooled_grades),
            sum(grade > 0 for grade in pooled_grades),
        )

    order = sorted(scores, key=lambda item: (scores[item], item), reverse=True)[:k]
    precision_sum = 0
    for preceding_count, item in enumerate(order):
        if grades.get(item, 0) > 0:
            strata = (count_judgements(order[:preceding_count], stratum) for stratum in (1, 2, 3))
            inferred_count = sum(d * (r + 1e-5) / (j + 3e-5) for d, j, r in strata)
            N, J, _ = count_judgements(grades, len(item))
            precision_sum += N / J * (1 + inferred_count) / (preceding_count + 1)
    estimated_relevant_count = sum(
        P * N / J for N, J, P in (count_judgements(grades, s) for s in (1, 2, 3)) if J
    )
    return precision_sum / min(estimated_relevant_count, k) if estimated_relevant_count else 0


@pytest.mark.parametrize("k", [8, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_xinfap_follows_its_formula(seed, k):
    qrels, run, run_text = generate_case(seed)
    qrels_text = "".join(
        f"{topic_id} 0 {item} {len(item)} {grade}\n"
        for topic_id in qrels
        for item, grade in qrels[topic_id].items()
    )
    expected_values = {
        topic: compute_reference_xinfap(qrels[topic], run.get(topic, {}), k) for topic in qrels
    }
    assert score_contents(run_text, qrels_text, f"xinfap@{k}").values[
        f"xinfap@{k}"
    ] == pytest.approx(expected_values)


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace(" ", " \t "),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " \n\n \n  "),
        lambda text: text.replace(" ", "\t").replace("\t", " ", 1),
        lambda text: text.rstrip(),
        lambda text: "\ufeff" + text,
        lambda text: f"# a comment\n{text}#1 0 b 1\n",
        lambda text: text.replace(" tag", " tag and more # columns"),
        lambda text: text.replace(" Q0 ", " x ").replace(" 0 ", " 4.5 "),
        lambda text: text.replace("3 tag", "+3e0 tag").replace("1 tag", "-inf tag"),
        lambda text: text.replace("2 tag", "2. tag").replace("1 tag", ".5 tag"),
        lambda text: re.sub("(?m)^1 ", "1,a;b ", text),
        lambda text: text.replace("c 1\n", "c 1.0\n"),
        lambda text: text.replace(" c ", ' "c,\xa0é ').encode("latin-1"),
    ],
)
def test_files_that_trec_eval_accepts_are_read(transform):
    assert score_contents(transform(RUN), transform(QRELS)).metrics["mrr"] == MRR


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ";", "|", ", "])
@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("Q0", "q0"),
        lambda text: re.sub(r"\S+", r'"\g<0>"', text),
        lambda text: "\ufeff" + text.replace("\n", "  \r\n     \r\n"),
        lambda text: f"My results\n\nqid Q0 docno rank score tag\n{text}",
        lambda text: f"Judged in round 5\nTopic Iteration Document Relevance\n{text}",
        lambda text: f"0 1 2 3\n{text}",
    ],
)
def test_trec_format_variants_produce_the_same_metrics(transform, delimiter):
    run, qrels = (transform(text).replace(" ", delimiter) for text in (RUN, QRELS))
    for pair in ((run, QRELS), (RUN, qrels)):
        scores = score_contents(*pair, "mrr")
        assert (scores.metrics["mrr"], scores.queries, scores.forms) == (
            MRR,
            2,
            ("TREC run", "qrels"),
        )


def test_cells_may_contain_spaces_and_decimal_commas():
    assert score_contents("1;Q0;a;1;0,25;t\n1;Q0;b;2;0,5;t\n", "1 0 b 1\n").metrics["mrr"] == 1
    assert (
        score_contents(RUN.replace(" ", "\t").replace("a", '"a\t1"', 1), QRELS).metrics["mrr"]
        == MRR
    )
    run = "1\tQ0\tclip 1\t1\t3\tt\n1\tQ0\tclip 2\t2\t2\tt\n"
    assert score_contents(run, "1,clip 2\n", "mrr").metrics["mrr"] == 0.5


@pytest.mark.parametrize(
    ("line", "item"),
    [
        ('2 Q0 "Heroes" 1 1 x', '"Heroes"'),
        ('2\tQ0\t"Al"_Y\t1\t1\tmy run', '"Al"_Y'),
        ('2 Q0 "my clip" 1 1 x', "my%20clip"),
        ("2\tQ0\ta 1 0.9\tx", "a"),
        ("2\tQ0\ta 1\t0.9\tx", "a"),
        ("2 Q0 v0|0|10|s 1 1 x", "v0|0|10|s"),
    ],
)
@pytest.mark.parametrize("preceding_count", [1, 500])
def test_id_parsing_does_not_depend_on_the_line_number(line, item, preceding_count):
    run = "".join(f"1 Q0 d{n} 1 {-n} x\n" for n in range(preceding_count)) + line
    assert score_contents(run, f"1 0 d0 1\n2 0 {item} 1\n", "map").metrics == {"map": 1}


@pytest.mark.parametrize(
    ("ranking", "truth"),
    [
        ("novel,a,b\nbook,c,d\nsong,c,d\n", "novel,a\nbook,d\nsong,d\n"),
        ("q1,q0,q2,q3,q4,q5\nq2,q0,q1,q3,q4,q5\nq3,q0,q1,q2,q4,q5", "q1,q0\nq2,q1\nq3,q1\n"),
    ],
)
def test_lists_that_resemble_a_header_or_a_run_are_read_as_lists(ranking, truth):
    assert score_contents(ranking, truth, "map").metrics == pytest.approx({"map": 2 / 3})


def test_ids_with_leading_zeros_are_distinct():
    scores = score_contents("7 Q0 007 1 2 t\n7 Q0 7 2 1 t\n", "7 0 7 1\n007 0 7 1\n")
    assert scores.values["mrr"] == {"007": 0, "7": 0.5}


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text,
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " "),
        lambda text: text.replace(",", " , "),
        lambda text: "\ufeff" + text.replace("\n", ",,\r\n\r\n"),
        lambda text: f"query,first,second\n{text}",
        lambda text: f"video_id,pred1,pred2\n{text}",
        lambda text: f"My results\n\nVideo ID,1,2,3\n{text}",
        lambda text: text.replace("1", "é 1"),
    ],
)
def test_list_format_variants_produce_the_same_metrics(transform):
    truths = [transform(LISTS)]
    if "é" not in transform("1"):
        truths.append(LISTS)
    for truth in truths:
        scores = score_contents(transform(RANKING), truth, "mrr")
        assert (scores.metrics["mrr"], scores.queries, scores.left_out) == (MRR, 2, 1)


def test_each_ranking_format_works_with_each_truth_format():
    assert score_contents(RUN.replace("c", "ç"), "1,ç\n2,d#1\n", "mrr").metrics["mrr"] == MRR
    assert (
        score_contents("1,a,b,ç\n2,a,d#1\n", QRELS.replace("c", "ç"), "mrr").metrics["mrr"] == MRR
    )


def test_ranking_keeps_its_query_id_and_a_missing_ranking_scores_0():
    scores = score_contents("beta,beta,y\n", "alpha,x\nbeta,y\n", "mrr", "coverage@1")
    assert scores.values == {"mrr": {"alpha": 0, "beta": 0.5}}
    assert scores.metrics["coverage@1"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("ranking", "truth"),
    [
        ("1 q0 a 1 2 t\n2 q0 c 1 2 t\n", "1 4.5 a 1\n2 1 c 1\n"),
        ("1 0 a 1 2 t\n2 0 c 1 2 t\n", "1 0 a 1\n2 0 c 1\n"),
        ("7 0 1 2 3 4\n8 0 1 2 3 4\n", "7 0\n8 0\n"),
        ("my clip 1,my clip 3\nmy clip 2,my clip 4\n",) * 2,
        ("Toy Story,Toy Story 2\nAlien,Aliens\nUp,Cars\n",) * 2,
        ("0,1,2\n0,105,106\n1,105,107\n",) * 2,
    ],
)
def test_format_is_detected_with_one_line_per_query(ranking, truth):
    scores = score_contents(ranking, truth, "map")
    assert (scores.metrics["map"], scores.queries) == (1, 3 if "Toy" in truth else 2)


def test_explicit_format_disables_the_padding_check():
    with pytest.raises(cbench.CbenchError, match="add --format lists"):
        score_contents("q,none\n", "q,none\n")
    assert cbench.score("ranking", "truth", format="lists").metrics["map"] == 1


def test_near_ties_keep_full_precision_and_are_logged(caplog):
    caplog.set_level(logging.INFO)
    scores = score_contents("1 Q0 a 1 1.00000001 t\n1 Q0 b 2 1 t\n", "1 0 a 1\n")
    assert scores.metrics["mrr"] == 1
    assert "seventh digit" in caplog.text


@pytest.mark.parametrize(
    ("ranking", "truth", "message"),
    [
        (f"# note\n\n{RUN}2 Q0 e 3 1\n", QRELS, "ranking, line 8: .* too few columns"),
        (f"2 Q0 e 3 1 \n{RUN}", QRELS, "ranking, line 1: .* too few columns"),
        (RUN.replace("b 2 2", "b 2 2,5"), QRELS, "ranking, line 2: .* has no score"),
        (RUN.replace("b 2 2", "b 2 nan"), QRELS, "ranking, line 2: .* has no score"),
        (RUN.replace(" c ", " a "), QRELS, "ranking, line 3: .* repeats"),
        (RUN, QRELS + "1 0 a 1\n", "truth, line 5: .* repeats"),
        (RUN, QRELS + "1 0 e 2 1\n", "truth, line 5: .* not a line of qrels"),
        ("qid Q0 doc score rank tag\n" + RUN, QRELS, "line 1: .* names other columns"),
        ("qid Q0 doc similarity rank tag\n" + RUN, QRELS, "line 1: .* names other columns"),
        (RUN, "topic iter doc rel by\n1 0 a 0 1\n1 0 c 1 2\n", "line 1: .* names other columns"),
        (RUN.replace(" ", ",").replace(",b,", ",b, or not,"), QRELS, "line 2 has more cells"),
        ("1,Q0,a,1,0,9,x\n1,Q0,c,2,0,5,x\n", QRELS, "line 1 has more cells"),
        (RUN[2:], QRELS, "ranking, line 1: .* a title or a corrupt line"),
        (RUN, "Saved 3 May 2026\n" + QRELS, "truth, line 1: .* a title or a corrupt line"),
        (RUN, "9\n" + QRELS, "truth, line 1: .* not a line of qrels"),
        (",,", QRELS, "ranking has only empty cells"),
        ("9 Q0 e\n" + RUN, QRELS, "ranking, line 1: .* too few columns"),
        (RUN, "9 0 e yes\n" + QRELS, "truth, line 1: .* not a line of qrels"),
        (RUN.replace(" ", ",").replace(",b,", ",,"), QRELS, "ranking, line 2: .* is empty"),
        (RUN.replace(" c ", f" {'c' * 2000} "), QRELS, "ranking, line 3: .* 1,024 bytes"),
        (RUN.replace("b 2 2", "b 2 2_0"), QRELS, "ranking, line 2: .* has no score"),
        (QRELS, RUN, "ranking, line 1: .* too few columns"),
        (RUN.encode("utf-16"), QRELS, "not plain text"),
        ("\n", QRELS, "ranking is empty"),
        ("01 Q0 a 1 1 t\n", QRELS, "has no query of"),
        (RANKING.replace("4,3", "4,4"), LISTS, "ranking, line 2: '4' occurs twice"),
        (RANKING + "10,5\n", LISTS, "ranking, line 4: a second row"),
        (RANKING.replace(",4,", ",4.0,"), LISTS, "ranking, line 2: '4.0'"),
        (RANKING.replace(",4", ",04"), LISTS, "'04' is not a known id"),
        (RANKING, "10,3 5,1\n11,4\n", "truth, line 1: '3 5' may be one id or several"),
        (RANKING, "Abfrage,Treffer1,Treffer2\n" + LISTS, "line 1: .* --header or --no-header"),
        (RANKING, "10,0,3,1\n11,0,4,1\n", "For qrels, add --format auto,trec"),
        (",0,1\n0,1,7\n1,0,8\n", "0,8\n1,7\n", "ranking, line 1: .* row numbers"),
        (RANKING, "0,1,2\n" + LISTS, "truth, line 1: .* --header or --no-header"),
        ("q,cafe\u0301\n", "q,caf\xe9\n", "is not a known id"),
        (RUN, "1 0 a 1 0.93\n1 0 c 1 0.5\n", "truth, line 1: .* not an integer"),
        (RANKING, LISTS.replace("10,3", "10,3,nan"), "truth, line 1: 'nan'"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(ranking, truth, message):
    with pytest.raises(cbench.CbenchError, match=message):
        score_contents(ranking, truth)


@pytest.mark.parametrize("metric", ["map:new", "concept-map"])
def test_metric_that_needs_a_run_is_rejected(metric):
    with pytest.raises(cbench.CbenchError, match="Use `cbench run`"):
        score_contents(RUN, QRELS, metric)


def test_command_does_not_import_torch_numba_polars_or_duckdb(cli):
    score_contents(RUN, QRELS)
    process = cli(
        "score", "ranking", "--truth", "truth", "--per-query", PYTHONPROFILEIMPORTTIME="1"
    )
    assert "0.416667" in process.stdout
    assert not {"torch", "numba", "polars", "duckdb"} & set(process.stderr.split())


class TestExport:
    METRICS = ("map@30", "precision@6", "ndcg@10", "recall@20")

    def score_export(self, ranking, truth):
        return cbench.score(f"out/{ranking}", f"out/{truth}", metrics=self.METRICS).metrics

    def test_both_formats_reproduce_the_metrics_of_the_run_despite_ties(
        self, catalogue, run_learner, data_directory
    ):
        catalogue.lists["val"]["v060"] += ["v060", "#1-at-100%"]
        catalogue.lists["val"]["v061"] = []
        catalogue.write_directory(data_directory)
        run_learner("popularity", metrics=self.METRICS)
        metrics = run_learner("popularity", metrics=self.METRICS, export="out", depth=30).metrics
        assert self.score_export("run.txt", "qrels.txt") == pytest.approx(metrics)
        assert self.score_export("ranking.csv", "relevance.csv") == pytest.approx(metrics)
        assert len(Path("out/run.txt").read_text().splitlines()) == 20 * 30

    def test_truth_files_keep_grades_and_ids_with_spaces(self, shots):
        shots.label_matrices = {
            shot.replace("1", " 1"): label_matrix
            for shot, label_matrix in shots.label_matrices.items()
        }
        metrics = shots.run_learner("random", metrics=self.METRICS, export="out").metrics
        for ranking in ("run.txt", "ranking.csv"):
            assert self.score_export(ranking, "qrels.txt") == pytest.approx(metrics)
            assert self.score_export(ranking, "relevance.csv") == pytest.approx(metrics)

    def test_only_an_earlier_export_is_replaced(self, run_learner):
        run_learner("random", export="out")
        run_learner("popularity", export="out")
        Path("qrels.txt").write_text("user content")
        with pytest.raises(cbench.CbenchError, match="no earlier export"):
            run_learner("random", export=".")
        assert Path("qrels.txt").read_text() == "user content"
