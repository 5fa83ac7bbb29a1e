"""CSV as people save it, and the settings for what a file cannot show."""

import bz2
import csv
import gzip
import io
from pathlib import Path

import duckdb
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from contract_ops.contracts.model import ReaderOptions
from contract_ops.sources.context import SourceContext
from contract_ops.sources.files.csv import read_csv
from contract_ops.sources.files.text import MAX_LINE_CHARACTERS
from contract_ops.sources.model import Source, SourceFile
from contract_ops_tests.building import check, failures, field, text
from contract_ops_tests.sources.reading import FIELDS, NAMES, ROWS, assert_reads, error_message, malformed_lines

A, B, N = field("a"), field("b"), field("n", "integer")


def written(rows=(NAMES, *ROWS), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


CLEAN = written()
FORMS = {
    "clean": CLEAN,
    **{f"separator {separator!r}": written(delimiter=separator) for separator in ";\t|"},
    "quoted": written(quoting=csv.QUOTE_ALL),
    "crlf": written(lineterminator="\r\n"),
    "cr": written(lineterminator="\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "titles": 'Orders, by "city\nExported,2026-03-01\n\n' + CLEAN,
    "padded titles": "Orders,,,,,\n,,,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + written(delimiter=";"),
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "padding at the end": CLEAN + ",,,,,\n,,,,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    "trailing separator in the rows": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "space after the separator": written(delimiter="|").replace("|", ", "),
    "reordered": written([row[::-1] for row in (NAMES, *ROWS)]),
    "header in capitals": written([[f"{name.upper()} " for name in NAMES], *ROWS]),
    "decimal commas": written(delimiter=";").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
    "thousands": CLEAN.replace("1200,1234.5", '"1,200","1,234.5"'),
    "day first": CLEAN.replace("2026-02-13", "13/02/2026").replace("2026-02-03", "03/02/2026"),
    "month first": CLEAN.replace("2026-02-13", "2/13/2026").replace("2026-02-03", "2/3/2026"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
}


def saved(content):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return "t.csv"


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_rows(form):
    assert_reads(ROWS, *FIELDS, path=saved(FORMS[form]))


def column(*cells):
    return saved(written([("n", "x"), *enumerate(cells)], delimiter=";"))


@pytest.mark.parametrize(
    ("kind", "value", "cells"),
    [
        ("boolean", True, ["TRUE", "yes", "1", "Y", " t "]),
        ("boolean", False, ["False", "NO", "0", "n"]),
        ("number", 1234567.5, ["1,234,567.5", "1 234 567.5", "1'234'567.50", "12,34,567.5", "1.2345675E+06"]),
        ("number", -1234567.5, ["-1.234.567,5", "\u22121\u202f234\u202f567,5", "-1234567,50"]),
        ("number", 1234.567, ["1 234,567"]),
        ("number", 1234.0, ["1.234E3"]),
        ("integer", 1234567, ["12,34,567"]),
        ("date", "2026-02-03", ["2026/2/3", "20260203", "3 Feb 2026", "03-FEB-26", "February 3rd, 2026"]),
        ("date", "2026-02-02", ["02/02/2026", "2026-02-02 00:00:00", "Mon, 2 Feb 2026"]),
        ("timestamp", "2026-02-13 00:30:00", ["2026-02-13T01:30+01:00", "2/13/2026 12:30 AM", "20260213T003000Z"]),
        ("time", "14:05:00", ["14:05", "2:05 PM", "15:05:00+01:00"]),
    ],
)
def test_spellings_of_one_value(kind, value, cells):
    assert_reads([(n, value) for n in range(len(cells))], N, field("x", kind), path=column(*cells))


@pytest.mark.parametrize(
    ("kind", "cell", "setting", "readings"),
    [
        ("number", "1.234", "decimal", {".": 1.234, ",": 1234.0}),
        ("number", "1,234", "decimal", {".": 1234.0, ",": 1.234}),
        ("date", "01/02/2026", "dayFirst", {True: "2026-02-01", False: "2026-01-02"}),
    ],
)
def test_an_ambiguity_is_an_error_until_the_setting_settles_it(kind, cell, setting, readings):
    fields, path = (N, field("x", kind)), column(cell)
    report = check(*fields, path=path)
    assert report.status == "error"
    assert all(f"set '{setting}'" in problem.message for problem in report.problems)
    for choice, value in readings.items():
        assert_reads([(0, value)], *fields, path=path, reader={setting: choice})


def test_a_comma_separated_file_has_decimal_points():
    assert_reads([(1, 1.234)], N, field("x", "number"), path=saved("n,x\n1,1.234\n"))


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        (field("x", "number"), ["0.5", "1.5"], ["$5", "5%", "(5)", "5-", "1,5", "1,23.4", "1 234,567.5"]),
        (field("x", "date"), ["13/02/2026", "14/02/2026"], ["02/13/2026", "31/02/2026", "46066"]),
    ],
)
def test_a_spelling_that_the_file_contradicts_fails_type(declared, good, bad):
    assert failures(check(N, declared, path=column(*good, *good, *bad))) == {"x.type": len(bad)}


def test_a_declared_format_is_enforced_instead():
    declared = field("x", "date", format="dd/MM/yyyy")
    assert_reads([(0, "2026-02-01")], N, declared, path=column("01/02/2026"))
    assert sum(failures(check(N, declared, path=column("01/02/2026", "2026-02-01"))).values()) == 1


@pytest.mark.parametrize(
    ("content", "reader", "row"),
    [
        ("n:a\n1:x,y\n", {"delimiter": ":"}, (1, "x,y")),
        ('n a\n1 "x y"\n', {"delimiter": " "}, (1, "x y")),
        ("n,a\nNA,-\n", {"nullValues": ["NA", "-"]}, (None, None)),
        ("n,a\n1,Київ\n".encode("cp1251"), {"encoding": "cp1251"}, (1, "Київ")),
        ("\ufeffn,a\n1,é\n", {"encoding": "utf-8"}, (1, "é")),
        ("\ufeffn,a\n1,é\n", {"encoding": "cp1252"}, (1, "é")),
        ("\ufeffn,a\n1,é\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, (1, "é")),
        ("n,a\n1,café".encode("cp1252"), {}, (1, "café")),
    ],
)
def test_reader_settings(content, reader, row):
    assert_reads([row], N, A, path=saved(content), reader=reader)


def test_the_first_accent_may_come_late():
    path = text("t.csv", "n,a\n" + f"1,{'x' * 1000}\n" * 1100 + "2,é\n", "cp1252")
    assert failures(check(N, field("a", pattern="^(x+|é)$"), path=path)) == {}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        ("a,b\nZürich,Köln\n".encode() + b"x,\xe9\n", "not UTF-8 throughout; set 'encoding'"),
        ("a,b\nZürich,Köln\n".encode() + b"x,\xe9\ny,z\n", "not UTF-8 throughout; set 'encoding'"),
        (b"\xef\xbb\xbfa,b\n\xe9,\xe9\ny,z\n", "not UTF-8 throughout; set 'encoding'"),
        (b"a,b\nx,\x81\n", "set 'encoding'"),
        (gzip.compress(b"a,b\nx,y\n", mtime=0)[:-6], "unfinished gzip"),
        (bz2.compress(b"a,b\nx,y\n"), "not with gzip"),
        (b"PAR1\x15...", "is a Parquet file"),
    ],
)
def test_what_cannot_be_read_is_an_error(content, cause):
    assert cause in error_message(A, B, path=saved(content))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_line_past_the_limit_is_refused(pack):
    content = b"a,b\n" + b"x,y\n" * 200 + b"x" * (MAX_LINE_CHARACTERS + 1)
    assert "line 202 is past the limit" in error_message(A, B, path=saved(pack(content)))


@pytest.mark.parametrize(
    ("content", "rows", "lines"),
    [
        ("n,a\n1,x\n2\n3,y,z\n4,w\n", [(1, "x"), (4, "w")], [3, 4]),
        ('T\n\nn,a\n1,"x\ny"\n\n2\n', [(1, "x\ny")], [7]),
        ('n,a\n1,"x\n2,y\n3,z\n', [(2, "y"), (3, "z")], [2]),
        ('n,a\n1,"x"y\n2,"z"\n', [(2, "z")], [2]),
        ("n,a\n1,x\n,\n2,y\n,\n", [(1, "x"), (None, None), (2, "y")], []),
        ("n,a\n1,x\n,\n2\n", [(1, "x"), (None, None)], [4]),
        ("1,x\n2,y\nn,a\n3,z\n", [(3, "z")], [1, 2]),
        ('T\nn,a\n1, "x, y" \n', [(1, "x, y")], []),
        ("n,a\n", [], []),
        ("n,a\n1,a\nn,a\n2,y\n", [(1, "a"), (2, "y")], [3]),
        ("\ufeffn,a\n1,x\n\ufeffn,a\n2,y\n", [(1, "x"), (2, "y")], [3]),
    ],
)
def test_no_row_vanishes(content, rows, lines):
    report = assert_reads(rows, N, A, path=saved(content), malformed=len(lines))
    assert malformed_lines(report) == lines


def test_a_long_cell_is_read_without_raising_the_limit_of_the_whole_process():
    limit = csv.field_size_limit()
    assert failures(check(A, path=saved("a\n" + "x" * (limit + 1)))) == {}
    assert csv.field_size_limit() == limit


def test_a_header_past_the_limit_is_refused():
    assert "16,384 columns" in error_message(A, B, path=saved("a,b" + "," * 1_000_000 + "\nx,y\n"))


def test_a_file_as_wide_as_the_limit_is_checked():
    others = range(16_382)
    rows = [["n", *(f"c{number}" for number in others), "a"], [1, *others, "x"], [-1, *others, "y"]]
    report = check(field("n", "integer", minimum=0), field("a", enum=["x"]), path=saved(written(rows)))
    assert failures(report) == {"n.minimum": 1, "a.enum": 1, "undeclared": 16_382}


def test_padding_to_the_full_width_of_a_sheet_hides_no_value():
    pad = "," * 16_382
    report = assert_reads([(1, "x")], N, A, path=saved(f"n,a{pad}\n1,x{pad}\n2,y{pad}z\nn,a{pad}\n"), malformed=2)
    assert malformed_lines(report) == [3, 4]


def test_the_zeros_that_an_interrupted_write_leaves_are_not_utf_16():
    assert malformed_lines(assert_reads([(1, "x")], N, A, path=saved("n,a\n1,x\n" + "\0" * 512), malformed=1)) == [3]


def test_one_column():
    assert_reads([("x y",), ("a",), (None,)], A, path=saved('a\nx y\n\na\n""\n'))


def test_the_unnamed_index_of_a_data_frame_is_an_undeclared_column():
    assert failures(check(field("a", enum=["x"]), path=saved(",a\n0,x\n1,y\n"))) == {"undeclared": 1, "a.enum": 1}


@pytest.fixture(scope="module")
def read():
    """The rows and the malformed lines of a file with the columns a and b."""

    def rows_of(content):
        source = Source(context, "t.csv", ReaderOptions(), ("a", "b"))
        read_csv(source, [SourceFile(Path(saved(content)).absolute(), "t.csv")])
        (part,) = source.parts
        query = f"SELECT {part.row_number_sql}, {', '.join(c.sql for c in part.columns)} FROM {part.relation}"
        return context.connection.sql(query).fetchall(), [int(s.place.split()[2]) for s in source.malformed_samples]

    with SourceContext(duckdb.connect(), timeout=1) as context:
        yield rows_of


SEPARATORS, LINE_ENDS = st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n", "\r"])
CELLS = st.sampled_from(["x", "é", "", " ", '""', '"a,b"', '"l\nm"', '"a""b"', ' "p"', '"p" ', 'a"b', '"', "#", "\\"])


@given(
    st.lists(st.lists(CELLS, min_size=2, max_size=2) | st.lists(CELLS, max_size=3), max_size=3), SEPARATORS, LINE_ENDS
)
@example([[' "p"', '"l\n, ""m" ']], ",", "\n")
def test_duckdb_and_the_row_by_row_reader_agree(read, rows, separator, end):
    content = "".join(separator.join(row) + end for row in [["a", "b"], *rows])
    rows, malformed = read(content)
    assert read(content.encode("utf-16")) == (rows, malformed)  # which DuckDB is never given


@pytest.mark.parametrize("header", ['a,"b', '"a,b', '""a,b'])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_bad_quote_in_the_header_swallows_no_row(read, header, end):
    assert read(end.join([header, "x,y", "z,w", ""])) == ([(1, "x", "y"), (2, "z", "w")], [])


def test_a_last_column_with_values_and_no_name(read):
    assert read("a,b,\nx,y,z\n") == ([(1, "x", "y", "z")], [])


VALUES = st.text('x1é,;|\t" \n', max_size=4).map(lambda value: f"v{value}")


@given(st.lists(st.lists(VALUES, min_size=1, max_size=3), max_size=5), SEPARATORS, st.sampled_from(["", "Title\n\n"]))
def test_each_written_row_is_read_or_reported_at_its_line(read, rows, separator, title):
    content, good, bad = f"{title}a{separator}b\n", [], []
    for number, row in enumerate(rows, 1):
        if len(row) == 2:
            good.append((number, *row))
        else:
            bad.append(content.count("\n") + 1)
        content += written([row], delimiter=separator)
    assert read(content) == (good, bad)
