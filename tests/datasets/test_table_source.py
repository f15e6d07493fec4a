"""Training rows from tables, compared with pandas' encoding and Python's csv module."""

import csv
import gzip
import io
import os
import threading
import unicodedata
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

from reshuffle.datasets.formats import ReadOptions, open_source
from reshuffle.datasets.ratings import RatingReader
from reshuffle.features.merging import merge_layouts
from reshuffle.features.scans import fit_scanned_schema, merge_scans
from reshuffle.io.source import RestartReading
from reshuffle.io.strings import StringArray
from reshuffle.linear.losses import LOSSES, TargetDomain, create_loss
from reshuffle.runtime.thread_pool import ThreadPool

CANONICAL_CSV = "city,price,age,y\nZürich,1234.5,31,yes\nSão Paulo,-0.25,,no\nOslo,2000,7,yes\n"
EXPECTED_NAMES = ["price", "age", "age (missing)", "city=Oslo", "city=São Paulo", "city=Zürich"]
EXPECTED_MATRIX = [[1234.5, 31, 0, 0, 0, 1], [-0.25, 19, 1, 0, 1, 0], [2000, 7, 0, 1, 0, 0]]


def read_batches(paths, loss="logistic", batch_bytes=4096, thread_count=2, target="y", **options):
    source = open_source(paths, ReadOptions(target, **options), create_loss(loss), batch_bytes)
    with ThreadPool(thread_count) as thread_pool:
        while True:
            with suppress(RestartReading):
                return list(source.iterate_batches(thread_pool)), source.get_layout()


def assemble_matrix(batches, column_indices, column_count):
    parts = [sparse.coo_array(batch.X) for batch in batches]
    X = np.zeros((sum(part.shape[0] for part in parts), column_count))
    row_offset = 0
    for part in parts:
        X[
            row_offset + part.row, part.col if column_indices is None else column_indices[part.col]
        ] = part.data
        row_offset += part.shape[0]
    return X


def read_encoded(paths, **options):
    """Return the feature names, the rows and the labels."""
    batches, layout = read_batches(paths, **options)
    y = np.concatenate([batch.labels for batch in batches])
    y = y if layout.classes is None else layout.classes[y.astype(int)]
    X = assemble_matrix(batches, layout.column_indices, layout.column_count)
    X = np.where(np.isnan(X), np.resize(layout.schema.means, layout.column_count), X)
    return layout.schema.get_feature_names(), X.tolist(), y.tolist()


@pytest.fixture(scope="module")
def write_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")

    def write_files(*contents):
        paths = [directory / f"part{k}" for k in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            if isinstance(content, pd.DataFrame):
                content.to_parquet(path, row_group_size=300)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return paths

    return write_files


def create_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


SEMICOLONS = CANONICAL_CSV.replace(",", ";")
FORMAT_VARIANTS = {
    "canonical": CANONICAL_CSV,
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "bars": CANONICAL_CSV.replace(",", "|"),
    "spaces": CANONICAL_CSV.replace(",", " ").replace("São Paulo", '"São Paulo"'),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "grouped by points": SEMICOLONS.replace("1234.5", "1.234,5")
    .replace("0.25", "0,25")
    .replace("2000", "2.000"),
    "grouped by commas": CANONICAL_CSV.replace("1234.5", '"1,234.5"').replace("2000", '"2,000"'),
    "grouped otherwise": CANONICAL_CSV.replace("1234", "1\u202f234").replace("2000", "2'000"),
    "unicode minus": CANONICAL_CSV.replace("-", "\u2212"),
    "byte-order mark": "\ufeff" + CANONICAL_CSV,
    "title": "Sales, by city\nExported 12:30\n\n" + CANONICAL_CSV,
    "padded title": "Sales,,,\ntarget,y,,\n,,,\n" + CANONICAL_CSV,
    "comment": "# made from:\n# a,b,c,y\n" + CANONICAL_CSV,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": "\n" + CANONICAL_CSV.replace("\n", "\n\n,,,\n  \n,\n"),
    "crlf": CANONICAL_CSV.replace("\n", "\r\n"),
    "cr": CANONICAL_CSV.replace("\n", "\r"),
    "no last newline": CANONICAL_CSV.rstrip(),
    "padding": CANONICAL_CSV.replace(",", " ,\xa0 ").replace("Oslo", ' "Oslo"'),
    "no-break space": CANONICAL_CSV.replace(" ", "\xa0"),
    "decomposed": unicodedata.normalize("NFD", CANONICAL_CSV),
    "empty columns": CANONICAL_CSV.replace("\n", ",,\n").replace("y,,", "y,notes,"),
    "rows end in a comma": CANONICAL_CSV.replace("\n", ",\n").replace(",y,", ",y"),
    "repeated header": CANONICAL_CSV.replace("Oslo", "\ufeffcity,price,age,y\nOslo"),
    "index": pd.read_csv(io.StringIO(CANONICAL_CSV)).to_csv(na_rep="NA"),
    "capital names": CANONICAL_CSV.replace(",y\n", ",Y\n"),
    "double colons": CANONICAL_CSV.replace(",", "::"),
    "aligned": ' city\t price  age  y \n Zürich 1234.5 31 yes\n "São Paulo"  -0.25\tNA   no\n'
    "   Oslo 2000 7 yes \n",
    "row names": '"city" "price" "age" "y"\n"1" "Zürich" 1234.5 31 "yes"\n'
    '"2" "São Paulo" -0.25 NA "no"\n"3" "Oslo" 2000 7 "yes"\n',
    "comment sign": "# " + CANONICAL_CSV,
    "comment sign and spaces": "# "
    + CANONICAL_CSV.replace(",", " ").replace("São Paulo", '"São Paulo"'),
    "zip": create_zip({"data/t.csv": CANONICAL_CSV, "__MACOSX/data/._t.csv": "metadata"}),
    "gzip": gzip.compress(CANONICAL_CSV.encode()),
    "parquet": pd.read_csv(io.StringIO(CANONICAL_CSV))
    .set_axis([5, 3, 9])
    .astype({"city": "category"}),
    "decomposed parquet": pd.read_csv(io.StringIO(unicodedata.normalize("NFD", CANONICAL_CSV))),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
@pytest.mark.parametrize("batch_bytes", [8, 4096])
def test_format_variants_give_canonical_rows(write_files, variant, batch_bytes):
    assert read_encoded(write_files(FORMAT_VARIANTS[variant]), batch_bytes=batch_bytes) == (
        EXPECTED_NAMES,
        EXPECTED_MATRIX,
        ["yes", "no", "yes"],
    )


NUMERIC_ROWS = "".join(f"{k},{k % 2}\n" for k in range(2000))


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (
            [CANONICAL_CSV],
            {"target": None},
            "--target. Its columns are 'city', 'price', 'age', 'y'",
        ),
        ([CANONICAL_CSV], {"target": "prize"}, "no column 'prize'.*Did you mean 'price'"),
        ([CANONICAL_CSV], {"drop": "city,town"}, "no column 'town'"),
        ([CANONICAL_CSV], {"drop": "y"}, "'y' cannot be both dropped and used"),
        ([CANONICAL_CSV], {"drop": ["city,age", "price"]}, "no column left"),
        ([CANONICAL_CSV], {"weight": "y"}, "must be different"),
        ([CANONICAL_CSV], {"weight": "price", "categorical": "price"}, "must hold numbers"),
        ([CANONICAL_CSV], {"first_index": 1}, "first_index=1 applies to LIBSVM"),
        ([CANONICAL_CSV], {"separator": '"'}, "without quotes or line breaks"),
        (["1 1:2\n"], {"target": None, "drop": "a"}, "Only tables take --drop"),
        (["1 1:2\n"], {}, "is LIBSVM text"),
        ([CANONICAL_CSV.partition("\n")[2]], {}, "no column 'y'.*add a header"),
        (["a,b,c\n1,2,x\n3,4,y\n5,6,x\n"], {}, "no column 'y'"),
        (["a,a,y\n1,2,3\n"], {}, "more than one column named 'a'"),
        (["a,,y\n1,,0\n1,2,1\n"], {}, "row 3: .*without a name"),
        ([CANONICAL_CSV], {"loss": "squared"}, "part0, row 2, column 'y': 'yes' is not a number"),
        ([CANONICAL_CSV], {"target": "age"}, "row 3, column 'age': the value is missing"),
        ([CANONICAL_CSV], {"offset": "age"}, "row 3, column 'age': the value is missing"),
        ([CANONICAL_CSV], {"weight": "price"}, "row 3, column 'price': '-0.25' is negative"),
        (
            [CANONICAL_CSV],
            {"target": "price", "loss": "poisson"},
            "row 3, column 'price'.* -0.25 .*y >= 0",
        ),
        (["x,y\n1,0\n\n-inf,1\n"], {}, "row 4, column 'x': '-inf' is infinite"),
        ([pd.DataFrame({"x": [1, 1e51], "y": [0, 1]})], {}, "row 2, column 'x': 1e.51 .* exceeds"),
        ([pd.DataFrame({"x": [[1], [2]], "y": [0, 1]})], {}, "column 'x' holds list"),
        (
            ["x,y\n" + NUMERIC_ROWS, "y,x\n0,1\n1,1O\n"],
            {},
            "part1, row 3, column 'x': '1O'.*2,001 of",
        ),
        (["x,y\nlow,0\n" + NUMERIC_ROWS], {}, "row 2, column 'x': 'low'.*--categorical"),
        (["x,y\n$5,0\n7%,1\n(3),1\n"], {}, r"row 2, column 'x': '\$5' is not a plain number"),
        (["x;y\n1.234;0\n5;1\n"], {}, "row 2, column 'x': '1.234' .*--decimal"),
        (['x,y\n5,0\n"1,234",1\n'], {}, "row 3, column 'x': '1,234' .*--decimal"),
        (["x;y\n1.5;0\n2.5;0\n1,5;1\n"], {}, "row 4, column 'x': '1,5' .*decimal separator"),
        (["x,y\n" + NUMERIC_ROWS + " \n1,2,3\n"], {}, "row 2003: '1,2,3' has 3 cells, not 2"),
        (['x,y\na,0\n"b,1\nc,0\n'], {}, "row 3: a quote"),
        (['x,y\na,0\n"b,1\n"c",0\n'], {}, "row 3: a quote"),
        ([CANONICAL_CSV.encode("latin-1")], {}, "row 2: .*UTF-8"),
        ([CANONICAL_CSV.encode("utf-16")], {}, "UTF-16"),
        ([gzip.compress(CANONICAL_CSV.encode())[:-9]], {}, "truncated"),
        ([b"PAR1\x15\x04\x15"], {}, "truncated"),
        (["x,y\n" + NUMERIC_ROWS + ",1000\n"], {}, "row 2002, column 'y': '1000' is the sum"),
        ([""], {}, "no rows"),
        (
            [create_zip({"a.csv": CANONICAL_CSV, "b.csv": CANONICAL_CSV})],
            {},
            "ZIP archive of 2 files",
        ),
        ([create_zip({"[Content_Types].xml": "", "xl/workbook.xml": ""})], {}, "workbook"),
        ([create_zip({"a.csv": CANONICAL_CSV})[:-9]], {}, "ZIP archive that cannot be read"),
        ([CANONICAL_CSV], {"encoding": "klingon"}, "encoding='klingon'"),
        ([CANONICAL_CSV], {"encoding": "ascii"}, "does not match --encoding"),
        ([CANONICAL_CSV], {"quoting": "single"}, "quoting='single'"),
        (["0.5 1\n1.5 0\n"], {"target": "1"}, "row 1: .*--no-header"),
        (["x\ty\n1\t0\n2\t\t1\n3\t1\n"], {}, "row 3: .*--separator whitespace"),
        (["x,y\n1.5,2,0\n2.5,3,1\n"], {}, "row 2: .*has 3 cells, not 2"),
        (["x,Y,y \n1,2,3\n"], {"target": "X", "drop": "z"}, "no column 'z'"),
        ([CANONICAL_CSV, "city,age,y\na,1,no\n"], {}, "part1 has no column 'price'"),
        (["x,y\n1,0\n", "x,z,y\n1,1,1\n"], {}, "part1 has 'z', which .*part0 lacks"),
    ],
)
def test_invalid_input_raises_with_cause(write_files, contents, options, message):
    with pytest.raises(ValueError, match=message):
        read_batches(write_files(*contents), **options)


@pytest.mark.parametrize(
    ("content", "target", "location"),
    [
        ("x,y\n1,2\n\n2,0\n3,-1\n", "y", "row 4, column 'y'"),
        (pd.DataFrame({"x": [1, 2, 3], "y": [2, 0, -1]}), "y", "row 2, column 'y'"),
        ("2 1:1\n\n0 1:2\n-1 1:3\n", None, "line 3"),
    ],
)
def test_target_outside_loss_domain_raises(write_files, monkeypatch, content, target, location):
    positive_domain = TargetDomain(0.0, includes_lower=False)
    monkeypatch.setattr(LOSSES["squared"], "target_domain", positive_domain)
    message = f"part0, {location}: the target 0 .*loss='squared', which needs y > 0"
    with pytest.raises(ValueError, match=message):
        read_batches(write_files(content), "squared", target=target)


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.234), (",", 1234)])
def test_option_or_later_row_determines_decimal_separator(write_files, decimal, value):
    assert read_encoded(write_files("x;y\n1.234;0\n"), decimal=decimal)[1] == [[value]]
    late_decimal_text = "x;y\n1.234;0\n" + NUMERIC_ROWS.replace(",", ";") + f"0{decimal}5;1\n"
    assert read_encoded(write_files(late_decimal_text))[1][0] == [value]


def test_categories_are_normalized(write_files):
    ids = ["7", "7.0", "07", "3.10", "3.1", "12345678901234567891", "NA", "", "TRUE", "true", "?"]
    names, X, _ = read_encoded(
        write_files("a,y\n" + "".join(f"{a},1\n" for a in ids)), categorical="a"
    )
    formatted = [names[k].removeprefix("a=") for k in np.argmax(X, axis=1)]
    assert formatted == ["7", "7", *ids[2:6], "a (missing)", "a (missing)", "true", "true", "?"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8-sig"])
@pytest.mark.parametrize("batch_bytes", [8, 4096])
def test_encoding_option_gives_canonical_rows(write_files, encoding, batch_bytes):
    paths = write_files(gzip.compress(CANONICAL_CSV.encode(encoding)))
    assert read_encoded(paths, encoding=encoding, batch_bytes=batch_bytes)[:2] == (
        EXPECTED_NAMES,
        EXPECTED_MATRIX,
    )


def test_columns_without_header_are_numbered(write_files):
    table, path = np.random.default_rng(0).normal(size=(9, 3)), write_files("")[0]
    np.savetxt(path, table, header="written by a simulation")
    names, X, y = read_encoded([path], target="3", header=False, loss="squared")
    assert names == ["1", "2"]
    np.testing.assert_allclose(np.column_stack([X, y]), table, rtol=3e-16)


@pytest.mark.parametrize("row_index", [0, 30_000])
@pytest.mark.parametrize("text", ['27"', 'say "a, b", twice', '"'])
def test_backslash_escapes_are_read_wherever_they_start(write_files, row_index, text):
    escaped = '"' + text.replace('"', '\\"') + '"'
    rows = ["plain,1"] * row_index + [f"{escaped},0", "plain,1"] * 3
    names, _, y = read_encoded(write_files("\n".join(["t,y", *rows])))
    assert names == sorted([f"t={text}", "t=plain"])
    assert y == [1] * row_index + [0, 1] * 3


def test_backslash_before_closing_quote_is_literal(write_files):
    assert read_encoded(write_files('t,y\n"C:\\",0\n"a\\""b",1\n'))[0] == ["t=C:\\", 't=a\\"b']


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("labels", [("0", "1"), ("no", "yes")])
def test_stray_quotes_do_not_merge_rows(write_files, separator, labels):
    titles = ["a", '"b', *"cdefg", 'h 12"', "i"]
    rows = [f"{title}{separator}{labels[k % 2]}" for k, title in enumerate(titles)]
    paths = write_files("\n".join([f"t{separator}y", *rows]))
    with pytest.raises(ValueError, match=r"row 3: .*--quoting none"):
        read_batches(paths)
    assert read_encoded(paths, quoting="none")[0] == sorted(f"t={title}" for title in titles)
    assert len(read_encoded(paths, quoting="double")[2]) == 3


def test_wide_table_matches_pandas(write_files):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 99, (40, 1200))).add_prefix("x")
    frame = frame.assign(t=['é, "a"', "b\nc"] * 20, y=np.arange(40) % 2)
    names, X, y = read_encoded(write_files(frame.to_csv() + "\n"), batch_bytes=30_000)
    expected = pd.get_dummies(frame.drop(columns="y"), prefix_sep="=")
    assert (names, X, y) == (list(expected), expected.to_numpy(float).tolist(), list(frame.y))
    with pytest.raises(ValueError, match="row 42: 'é,2' has 2 cells"):
        read_batches(write_files(frame.to_csv() + "é,2\n"))


SHOPS = pd.DataFrame({"shop": list("abcd"), "staff": [3, 9, 4, 6], "y": [20.5, 71, 33, 48]})


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([0, 1, 2, 3, ("Total", 22, 172.5)], {}),
        ([0, 1, ("TOTAL:", None, 91.5)], {}),
        ([("All shops", 22, 172.5), 0, 1, 2, 3], {}),
        ([0, 1, 2, 3, ("Yhteensä", 22, 172.5), ("Keskiarvo", 5.5, 43.1)], {}),
        ([0, 1, 2, 3, ("Total", 22, 172.5)], {"drop": "shop"}),
        ([0, 1, 2, 3, ("Average", 5.5, 43.125)], {}),
        ([0, 1, ("North", 12, 91.5), 2, 3, ("South", 10, 81), ("Grand Total", 22, 172.5)], {}),
    ],
)
@pytest.mark.parametrize("batch_bytes", [8, 4096])
def test_total_row_raises(write_files, rows, options, batch_bytes):
    rows = [tuple(SHOPS.iloc[row]) if isinstance(row, int) else row for row in rows]
    frame = pd.DataFrame(rows, columns=SHOPS.columns)
    for content in (frame, frame.to_csv(index=False)):
        with pytest.raises(ValueError, match="remove the row of totals"):
            read_batches(write_files(content), "squared", batch_bytes=batch_bytes, **options)


def test_category_named_total_is_data(write_files):
    frame = SHOPS.assign(shop=["Total", "Esso", "Shell", "Total"])
    assert read_encoded(write_files(frame), loss="squared")[2] == list(frame.y)


def test_column_names_may_contain_commas(write_files):
    paths = write_files('a,"b, c",d,y\n1,2,3,0\n')
    assert read_encoded(paths, drop="a,b, c")[0] == ["d"]
    assert read_encoded(paths, drop=["b, c"], categorical=["a, d"])[0] == ["a=1", "d=3"]


def create_frame(row_count=1500):
    """Return a frame whose last rows contradict the column types of the first batch."""
    random, is_late = np.random.default_rng(0), np.arange(row_count) > 0.8 * row_count
    return pd.DataFrame(
        {
            "x": np.where(
                is_late & (random.random(row_count) < 0.1),
                np.nan,
                random.normal(size=row_count),
            ),
            "rare": np.where(is_late, random.integers(0, 3, row_count), np.nan),
            "id": random.integers(0, 400, row_count) + 1e12,
            "grade": np.where(is_late, "high", random.integers(1, 4, row_count).astype(str)),
            "word": [f"a rather long word, {k}" for k in random.integers(0, 300, row_count)],
            "flag": random.random(row_count) < 0.5,
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(0, 5, row_count), "D"),
            "y": random.choice(["b", "c", "a"], row_count),
        }
    )


@pytest.mark.parametrize("thread_count", [1, 3])
def test_mixed_files_match_pandas(write_files, thread_count):
    frame = create_frame()
    strings = frame.drop(columns=["x", "rare", "y"]).astype({"id": int}).astype(str)
    numbers = frame[["x", "rare"]]
    parts = [
        numbers.fillna(numbers.mean()),
        numbers.isna().add_suffix(" (missing)"),
        pd.get_dummies(strings.assign(flag=strings.flag.str.lower()), prefix_sep="="),
    ]
    expected = pd.concat(parts, axis=1)
    paths = write_files(
        frame[:400].astype({"grade": int}),
        frame[400:900].iloc[:, ::-1].to_csv(sep=";", decimal=","),
        frame[900:],
    )
    names, X, y = read_encoded(paths, categorical="id,word,day", thread_count=thread_count)
    assert (names, y) == (list(expected), list(frame.y))
    np.testing.assert_allclose(X, expected.to_numpy(float), rtol=1e-13)
    assert read_encoded(write_files(frame[::-1].to_csv()), categorical="id,word,day")[0] == names


def test_numeric_table_gives_small_dense_batches(write_files):
    text = "x,w,o,y\n" + "".join(f"{k},{k % 3},{-k},{k % 2 == 0}\n" for k in range(5000))
    batches, layout = read_batches(write_files(text), "squared", weight="w", offset="o")
    assert (layout.column_indices, layout.classes) == (None, None)
    assert layout.schema.means == (np.average(range(5000), weights=np.arange(5000) % 3),)
    assert max(len(batch.X) for batch in batches) < 400
    assert all(batch.X.flags.c_contiguous for batch in batches)
    assert batches[-1].progress == 1
    result = np.vstack([np.column_stack(batch[:4]) for batch in batches])
    assert result.tolist() == [[k, k % 2 == 0, k % 3, -k] for k in range(5000)]


def test_row_may_be_longer_than_batch(write_files):
    long_text = "ab\n" * 70_000 + "c"
    paths = write_files(f'x,y\n"{long_text}",0\nd,1\n')
    assert read_encoded(paths, categorical="x")[0] == [f"x={long_text}", "x=d"]


@pytest.mark.parametrize("variant", ["gzip", "parquet"])
def test_pipe_can_be_read_twice(write_files, tmp_path, variant):
    os.mkfifo(pipe := tmp_path / "pipe")
    content = write_files(FORMAT_VARIANTS[variant])[0].read_bytes()
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert read_encoded([pipe], batch_bytes=8)[:2] == (EXPECTED_NAMES, EXPECTED_MATRIX)


@settings(max_examples=120)
@example(strings=["\t\n"], separator="\t", end="\n", quoting=csv.QUOTE_ALL, batch_bytes=1)
@given(
    st.lists(st.text('ab,;"\n\t é', max_size=10), min_size=1, max_size=30),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 100),
)
def test_quoted_text_round_trips(write_files, strings, separator, end, quoting, batch_bytes):
    strings, file = [f"x{text}x" for text in strings], io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerows([["t", "y"], *([text, k] for k, text in enumerate(strings))])
    paths = write_files(file.getvalue())
    try:
        names, X, y = read_encoded(paths, batch_bytes=batch_bytes, categorical="t")
    except ValueError as error:
        # A quoted cell whose lines each look like a row is ambiguous without the quoting option.
        may_be_ambiguous = any(separator in text and "\n" in text for text in strings)
        if not (may_be_ambiguous and "--quoting double" in str(error)):
            raise
        names, X, y = read_encoded(
            paths, batch_bytes=batch_bytes, categorical="t", quoting="double"
        )
    assert names == sorted({f"t={text}" for text in strings})
    assert [names[k][2:] for k in np.argmax(X, axis=1)] == strings
    assert y == list(range(len(strings)))


@settings(max_examples=100)
@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=10),
    st.sampled_from([".,", ",.", ", ", ".'", ",\xa0"]),
    st.integers(0, 4),
)
def test_localized_numbers_are_parsed(write_files, values, separators, digits):
    formatted = [f"{v:,.{digits}f}".translate(str.maketrans(".,", separators)) for v in values]
    text = "x;y\n" + "".join(f"{number};1\n" for number in [*formatted, f"0{separators[0]}5"])
    result = np.ravel(read_encoded(write_files(text))[1])[:-1]
    assert result == pytest.approx([float(f"{v:.{digits}f}") for v in values], rel=3e-16, abs=0)


def scan_separately(paths, plan=None):
    sources = [
        open_source([path], ReadOptions("y"), create_loss("logistic"), 4096) for path in paths
    ]
    return merge_scans(*(source.scan_rows(plan, ThreadPool(1)) for source in sources))


def test_separately_scanned_files_match_single_source(write_files):
    frame = create_frame()
    parts = frame[:700].query("y != 'a'"), frame[:0], frame[700:].iloc[:, ::-1]
    paths = write_files(*(part.drop(columns="grade").to_csv() for part in parts))
    schema, expected = fit_scanned_schema(partial(scan_separately, paths)), read_batches(paths)[1]
    assert schema.get_feature_names() == expected.schema.get_feature_names()
    assert schema.means == pytest.approx(expected.schema.means)
    results = [read_batches([path]) for path in paths[::2]]
    merged, codes = merge_layouts([layout for _, layout in results])
    labels = [
        c[b.labels.astype(int)] for (bs, _), c in zip(results, codes, strict=True) for b in bs
    ]
    assert merged.classes[np.concatenate(labels)].tolist() == [*parts[0].y, *parts[2].y]


def test_merging_conflicting_column_types_raises(write_files):
    paths = write_files("x,y\n1,0\n", "x,y\na,0\n", "x,y\n1,no\n", "x,z,y\n1,2,0\n")
    with pytest.raises(ValueError, match="'x' holds numbers in some files and text in others"):
        scan_separately(paths[:2])
    with pytest.raises(ValueError, match="Only some of the files have 'z'"):
        scan_separately(paths[::3])
    with pytest.raises(ValueError, match="'y' holds numbers in some files and text in others"):
        merge_layouts([read_batches([path])[1] for path in paths[::2]])
    layouts = [
        read_batches([path], target=None)[1] for path in write_files("1 0:1\n", "1 1:1 4:1\n")
    ]
    assert merge_layouts(layouts)[0][:3] == (5, None, 0)


def test_ratings_are_encoded_for_training_and_prediction(write_files):
    def read_contents(*contents):
        with ThreadPool(2) as thread_pool:
            return RatingReader(thread_pool).read_ratings(list(map(Path, write_files(*contents))))

    result = read_contents(
        "user;item;stars;time\nbo;07;4,5;1\nal;9;3;2\n", "stars,item,user\n1,07,cy\n"
    )
    assert (result.user_ids.tolist(), result.item_ids.tolist()) == (["al", "bo", "cy"], ["07", "9"])
    assert [part.tolist() for part in result[:3]] == [[1, 0, 2], [0, 1, 0], [4.5, 3, 1]]
    assert result.users.dtype == result.items.dtype == np.int32
    pairs = pd.DataFrame({"item": [7, 8, 9], "user": ["cy", "al", "di"]})
    reader = RatingReader(ThreadPool(1), result.columns, known_ids=result[3:5])
    (new_ratings,) = reader.iterate_batches(write_files(pairs))
    assert (new_ratings.users.tolist(), new_ratings.items.tolist(), new_ratings.values) == (
        [2, 0, -1],
        [0, -1, 1],
        None,
    )
    assert read_contents("1\t5\t3\t88\n2\t5\t4\t99\n", "3\t6\t1\t77\n").values.tolist() == [3, 4, 1]
    with pytest.raises(ValueError, match="row 3, column 'i': the value is missing"):
        read_contents("u,i,r\n1,1,1\n1,,1\n")
    with pytest.raises(ValueError, match="user, item and optional rating columns"):
        read_contents("u\n1\n")
    with pytest.raises(ValueError, match="has a rating column"):
        read_contents("1,2\n", "1,3,4\n")
    assert read_contents("1,2\n3,456\n").item_ids.tolist() == ["2", "456"]


@pytest.mark.parametrize(
    "text",
    [
        "1::7::4::978300760\n2::8::3::978300761\n",
        "userId,movieId,timestamp,rating\n1,7,978300760,4\n2,8,978300761,3\n",
        "id,Rating,movie_id,user_id\n10,4,7,1\n11,3,8,2\n",
        "who,what,rated_at,liking\n1,7,978300760,4\n2,8,978300761,3\n",
        "%%MatrixMarket matrix coordinate real general\n% two ratings\n2 8 2\n1 7 4\n2 8 3\n",
        "    1   7  4\n    2   8  3\n",
    ],
)
def test_rating_layouts_give_same_triples(write_files, text):
    with ThreadPool(1) as thread_pool:
        result = RatingReader(thread_pool).read_ratings(write_files(text))
    assert (result.user_ids.tolist(), result.item_ids.tolist()) == (["1", "2"], ["7", "8"])
    assert result.values.tolist() == [4, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,7,978300760,4\n2,8,978300761,3\n", "holds timestamps"),
        ("9 9 9\n" + "".join(f"{k} {k} 2\n" for k in range(9)), "matrix's size"),
        ("%%MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 4\n", "coordinate general"),
    ],
)
def test_non_ratings_raise(write_files, text, message):
    with ThreadPool(1) as thread_pool, pytest.raises(ValueError, match=message):
        RatingReader(thread_pool).read_ratings(write_files(text))


def test_rating_prediction_keeps_every_row(write_files):
    ids = StringArray.from_strings(["al", "bo"]), StringArray.from_strings(["tea"])
    with ThreadPool(1) as thread_pool:
        reader = RatingReader(thread_pool, known_ids=ids)
        (result,) = reader.iterate_batches(write_files("new,tea,\n,,\nbo,tea,4\n"))
        assert (result.users.tolist(), result.items.tolist()) == ([-1, -1, 1], [0, -1, 0])
        with pytest.raises(ValueError, match="--no-header"):
            list(reader.iterate_batches(write_files("new,gin\nbo,tea\n")))


@pytest.mark.parametrize(
    ("text", "implicit", "counts"),
    [
        ("al,tea\nbo,tea\n", False, None),
        ("who,what\nal,tea\nbo,tea\n", False, None),
        ("user,item,time\nal,tea,978300760\nbo,tea,978300761\n", False, None),
        ("user,item,session\nal,tea,7\nbo,tea,8\n", True, None),
        ("Plays;user;artist\n7;al;tea\n8;bo;tea\n", True, [7, 8]),
        ("al,tea,7\nbo,tea,8\n", True, [7, 8]),
    ],
)
def test_implicit_layouts_give_same_pairs(write_files, text, implicit, counts):
    result = RatingReader(ThreadPool(1), implicit=implicit).read_ratings(write_files(text))
    assert (result.user_ids.tolist(), result.item_ids.tolist()) == (["al", "bo"], ["tea"])
    assert sorted(result.users) == [0, 1]
    assert counts == (None if result.values is None else result.values.tolist())
