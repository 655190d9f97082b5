import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.support import ints, nested_op_counts, texts
from tests.tensorflow.oracle import Case, check, every_way, unary

S, L = tf.strings, keras.layers
SENTENCES = [
    texts("The  QUICK, brown\tfox!", "", " Zürich É ß 42 ", "a,b,,c,", "<br />x<br /><br />", "日本語。\nok", "..."),
    texts(""),
    texts(),
]
TABLES = [texts(["a", "", "Cé"], ["d", "e f", ""]), texts(["x"])]
NUMBERS = np.int64([0, 7, -3, 42, 999, 1234, -99999, 12345678, 10**15, -(10**15), 10**16, 2**63 - 1, -(2**63)])


def on_text(function, feeds=SENTENCES):
    return unary(function, *feeds, opset=20)


def replacing(*pairs, **options):
    return on_text(lambda x: [S.regex_replace(x, pattern, rewrite, **options) for pattern, rewrite in pairs])


def vectorizing(**options):
    layer = L.TextVectorization(**options)
    layer.adapt(["the quick brown fox", "Zürich a b ok", "the fox"])
    return on_text(layer, SENTENCES[:2])


def own_table(x):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "d"], [1.5, 2.5]), -1.0).lookup(x)


test_strings = every_way(
    {
        "case": on_text(lambda x: (S.lower(x), S.upper(x))),
        "length": on_text(lambda x: (S.length(x), S.length(x, "UTF8_CHAR")), [*SENTENCES, texts("é" * 3001)]),
        "strip": on_text(S.strip),
        "join": on_text(
            lambda x: (
                S.join([x, "-", x], ", "),
                S.reduce_join(x, -1, separator="/"),
                S.reduce_join(x, [0, 1], True, "+"),
                S.reduce_join(x),
            ),
            TABLES,
        ),
        "segment_join": on_text(
            lambda x: S.unsorted_segment_join(x, tf.range(tf.shape(x)[0])[::-1] // 2 * 2, 3, "|"), TABLES
        ),
        "split": on_text(lambda x: (S.split(x), S.split(x, ","), S.split(x, "<br />", 1), S.split(x, maxsplit=1))),
        "split_at_characters": on_text(lambda x: [tf.compat.v1.string_split(x, ", ", flag) for flag in (True, False)]),
        "ngrams": on_text(
            lambda x: (
                S.ngrams(w := S.split(x), (1, 2)),
                S.ngrams(w, 3, "_", ("<", ">")),
                S.ngrams(w, 5, pad_values="*", padding_width=1, preserve_short_sequences=True),
            ),
            SENTENCES[:2],
        ),
        "match": on_text(lambda x: S.regex_full_match(x, r".*\p{Lu}.*|\.+")),
        "replace_fixed": replacing((" ", "_"), ("<br />", " "), (r"\.\.", r"[\0]")),
        "replace_classes": replacing(
            (r"([?.!,])", r" \1 "), (r"\s+", " "), (r"[0-9é。]", ""), (r"^\s+", ""), (r"[.,]+$", r"\\")
        ),
        "replace_negated": replacing((r"[^a-f ]", ""), (r"[^a-f]+", "-"), (r"\D", "#")),
        "replace_first": replacing((",", ";"), (r"\s+", ""), replace_global=False),
        "to_number": Case(
            lambda a, b: (
                S.to_number(a),
                S.to_number(a, tf.float64),
                S.to_number(b, tf.int32),
                S.to_number(b, tf.int64),
            ),
            [[texts("1.5", " -2e3 ", "7", "inf", "nan"), texts("12", "-7", " 3")]],
            opset=20,
        ),
        "as_string": unary(lambda x: (S.as_string(x), S.as_string(x > 0), S.as_string(tf.cast(x, tf.int8))), NUMBERS),
        "pads": unary(
            lambda x: (tf.pad(x, [[0, 1], [2, 0]], constant_values="?"), tf.pad(x, [[1, 0], [0, 1]], "SYMMETRIC")),
            *TABLES,
        ),
        "equal": unary(lambda x: (x == "", x != x[0]), *TABLES),
        "table_made_inside": unary(own_table, *TABLES),
        "vectorization": vectorizing(),
        "vectorization_of_ngrams": vectorizing(ngrams=2, output_mode="tf_idf", standardize="lower"),
        "hashing": unary(
            lambda x: (L.Hashing(2**31 - 1)(x), L.Hashing(7, mask_value=0)(tf.cast(x, tf.int32))), NUMBERS, NUMBERS[:0]
        ),
        "crossing": Case(
            lambda a, b: L.HashedCrossing(1000)((a, b)), [[NUMBERS[:n], ints(n, dtype=np.int64)] for n in (13, 2)]
        ),
    },
    costly=["case", "split", "replace_classes", "replace_negated", "vectorization", "vectorization_of_ngrams"],
)


def test_a_refusal_names_the_lowest_opset_for_the_whole_model():
    def function(x, axes):
        return tf.reduce_max(S.length(x), axes, keepdims=True)

    with pytest.raises(
        yobx.UnsupportedOpsError, match=r"(?s)of opset 18.*The lowest opset that holds this model is 20"
    ):
        yobx.to_onnx(function, [tf.TensorSpec([None], tf.string), tf.TensorSpec([1], tf.int32)], opset=13)


def test_no_file_depends_on_a_locale():
    assert "StringNormalizer" not in nested_op_counts(check(vectorizing()).proto)


def test_a_table_that_the_function_fills_from_a_file(tmp_path):
    (path := tmp_path / "words.txt").write_text("d\na\n")

    def lookup(x):
        lines = tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1)
        table = tf.lookup.StaticHashTable(lines, -1)
        return table.lookup(x), table.size()

    check(unary(lookup, *TABLES))
    path.write_text("x\n")
    check(unary(lookup, *TABLES))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: S.lower(x, "utf-8"), "locale"),
        (lambda x: S.regex_replace(x, "a*b", ""), "no operator that replaces"),
        (lambda x: S.regex_replace(x, r"\pL", ""), "from 1 to 200 characters"),
        (lambda x: S.regex_replace(x, "[^a]", r"\0\0"), "negated class"),
        (lambda x: S.to_hash_bucket_fast(x, 5), "bytes of a string"),
        (lambda x: S.as_string(S.to_number(x)), "format floats"),
    ],
)
def test_what_cannot_be_exact_is_refused(function, reason):
    with pytest.raises(yobx.UnsupportedOpsError, match=reason):
        yobx.to_onnx(function, [tf.TensorSpec([None], tf.string)])
