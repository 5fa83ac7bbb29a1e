"""Files whose content is not what their extension says."""

import io
import zipfile
from pathlib import Path

import pytest

from contract_ops_tests.building import field, parquet, text
from contract_ops_tests.sources.reading import assert_reads, error_message
from contract_ops_tests.sources.test_excel import workbook

N, A = field("n", "integer"), field("a")
PAGE = """<!DOCTYPE html><html><head><style>td {color: red}</style></head><body>
<table><tr><td colspan=2>Orders</td></tr></table>
<TABLE><thead><tr><th>n<th>a</thead>
<tr><td> 1 </td><td>x &amp;
   <b>y</b><br>z</td></tr>
<tr><td rowspan="2">2<td>&nbsp;
<tr><td>größe</TABLE></body></html>"""


def zipped(name, content):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_text_or_a_web_page_that_is_named_as_a_workbook_is_read(encoding):
    assert_reads([(1, "größe")], N, A, path=text("t.xls", '"n"\t"a"\n"1"\t"größe"\n', encoding))
    assert_reads([(1, "x & y\nz"), (2, None), (None, "größe")], N, A, path=text("t.xls", PAGE, encoding))


@pytest.mark.parametrize("name", ["t.xls", "t.ods", "t.csv"])
def test_a_workbook_under_another_extension_is_read(name):
    Path(workbook(Sheet=[["n", "a"], [1, "x"]])).rename(name)
    assert_reads([(1, "x")], N, A, path=name)


@pytest.mark.parametrize("name", ["PAR1", "[a]", "<a>", "{a}"])
def test_a_column_name_is_not_taken_for_a_signature(name):
    assert_reads([("x", 1)], field(name), N, path=text("t.csv", f"{name}\tn\nx\t1\n"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", PAGE.encode(), "t.csv is a web page; check that the export or download worked"),
        ("t.json", PAGE.encode(), "is a web page"),
        ("t.xls", b"<html><body>Please sign in</body></html>", "a web page without a table"),
        ("t.xls", PAGE.encode()[:-30], "ends inside its table"),
        ("t.xls", b'<?xml version="1.0"?>\n<?mso-application progid="Excel.Sheet"?>\n<Workbook/>', "is XML"),
        ("t.xls", b"MIME-Version: 1.0\nX-Document-Type: Workbook\n", "is a web archive"),
        ("t.xlsx", b"%PDF-1.7\n", "is a PDF document"),
        ("t.xlsx", b"", "is empty"),
        ("t.xlsx", zipped("xl/workbook.xml", "<workbook/>")[:-9], "damaged, unfinished"),
        ("t.csv", zipped("t.csv", "n,a\n"), "is a zip archive; unpack it"),
        ("t.csv", b'{"n": 1, "a": "x"}\n', "is JSON; set the server's 'format' to json"),
        ("t.parquet", b"n,a\n1,x\n", "is plain text; set the server's 'format' to csv"),
        ("t.avro", b'[\n {"n": 1}]', "is JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_content_is_named(name, content, cause):
    Path(name).write_bytes(content)
    assert cause in error_message(N, A, path=name)


def test_parquet_under_another_extension_is_named():
    assert "is a Parquet file" in error_message(N, path=parquet("t.csv", n=[1]))
