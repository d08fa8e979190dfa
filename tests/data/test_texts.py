"""Reading queries and documents in each supported format."""

import csv
import io
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankbench import RankbenchError
from rankbench.data import lines
from rankbench.data.options import ReadOptions
from rankbench.data.texts import read_documents, read_queries
from rankbench.text.tokens import normalise

EXPECTED_TEXTS = {"007": '"Hi", she said; twice', "NA": "null"}
RECORDS = [{"id": record_id, "text": text} for record_id, text in EXPECTED_TEXTS.items()]
FRAME = pd.DataFrame(RECORDS)
CSV_ROWS = '007,"""Hi"", she said; twice"\nNA,null\n'

CONTENT_BY_FORMAT = {
    "plain": '007\t"Hi", she said; twice\nNA\tnull\n',
    "a spreadsheet's tabs": '007\t"""Hi"", she said; twice"\t\r\n\t\t\r\nNA\tnull\t\r\n',
    "all quoted": '\ufeff"007"\t"""Hi"", she said; twice"\n"NA"\t"null"',
    "a line break in a cell": '007\t"""Hi"", she\nsaid; twice"\nNA\tnull\n',
    "a line break in a middle cell": 'id\ttext\tyear\n007\t"""Hi"", she\nsaid; twice"\t1\nNA\tnull\t2\n',
    "a tab in a quoted cell": '007\t"""Hi"", she\tsaid; twice"\nNA\tnull\n',
    "a tab in the first text": '007\t"Hi", she\tsaid;\t\ttwice\nNA\tnull\n',
    "a header": 'DocID\tText\r\n\r\n007\t"Hi", she said; twice\r\nNA\tnull',
    "a repeated header": 'id\ttext\n007\t"Hi", she said; twice\nid\ttext\nNA\tnull',
    "NA first": 'NA\tnull\n007\t"Hi", she said; twice\n',
    "commas": CSV_ROWS,
    "semicolons": 'ID;Contents\n007;"""Hi"", she said; twice"\n;\nNA;null\n',
    "title rows": "Passages,March 2026\nExported by; someone\n,\nid,text\n" + CSV_ROWS,
    "sep": 'sep=|\nid|text\n007|"""Hi"", she said; twice"\nNA|null\n',
    "sep without a header": "sep=,\n" + CSV_ROWS,
    "pandas": ',text,doc_id,year\n0,"""Hi"", she said; twice",007,1999\n1,null,NA,\n',
    "pandas' index as the id": ",text\n" + CSV_ROWS,
    "two equal id columns": 'id\tdocno\ttext\n007\t007\t"Hi", she said; twice\nNA\tNA\tnull',
    "MS MARCO's documents": '007\thttp://a\t"Hi",\tshe said; twice\nNA\thttp://b\t\tnull\n',
    "BEIR": '{"_id": "007", "title": "\\"Hi\\",", "text": "she said; twice"}\n\n{"_id": "NA", "text": "null"}\n',
    "pyserini": '{"id": "007", "contents": "\\"Hi\\", she said; twice"}\r\n{"id": "NA", "contents": "null"}',
    "null text": json.dumps(RECORDS[0]) + '\n{"id": "NA", "title": "null", "text": null}',
    "LangChain": "\n".join(
        json.dumps({"id": record_id, "page_content": text, "metadata": {"n": 1}})
        for record_id, text in EXPECTED_TEXTS.items()
    ),
    "JSON array": json.dumps(RECORDS),
    "indented JSON array": json.dumps(RECORDS, indent=1),
    "JSON array of pairs": json.dumps(list(EXPECTED_TEXTS.items())),
    "JSON object": json.dumps(EXPECTED_TEXTS, indent=1),
    "JSON object of objects": json.dumps(
        {record_id: {"title": "", "text": text} for record_id, text in EXPECTED_TEXTS.items()}
    ),
    "JSON wrapper": json.dumps({"count": 2, "documents": RECORDS}),
    "JSON columns": json.dumps(FRAME.to_dict("list")),
    "JSON arrays with a header": json.dumps(
        [["text", "id"], *([text, record_id] for record_id, text in EXPECTED_TEXTS.items())]
    ),
    **{f"pandas' JSON index {orient}": FRAME.set_index("id").to_json(orient=orient) for orient in ("columns", "split")},
    "pandas' JSON series": pd.Series(EXPECTED_TEXTS).to_json(orient="split"),
    "jq": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    **{f"pandas' JSON {orient}": FRAME.to_json(orient=orient) for orient in ("columns", "split", "table")},
    "TREC": "<DOC>\n<DOCNO> 007 </DOCNO>\n<FILEID>x</FILEID>\n<HEAD>&quot;Hi&quot;,</HEAD><TEXT><P>she</P><P>said;\n"
    "twice</P></TEXT>\n</DOC><doc><docno>NA</docno>null</doc>",
}


def read_dict(path, read_file=read_documents, **options):
    return {record_id: normalise(text) for record_id, text in read_file(path, ReadOptions.parse([path], **options))}


@pytest.mark.parametrize("name", ["file.txt", "file.gz"])
@pytest.mark.parametrize("format_name", CONTENT_BY_FORMAT)
def test_read_documents_any_format_returns_the_same_texts(write_file, format_name, name):
    assert read_dict(write_file(CONTENT_BY_FORMAT[format_name], name)) == EXPECTED_TEXTS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('1\t"Opens\n2\tplain\n3\tcloses"\n', ['"Opens', "plain", 'closes"']),
        ('1\t"A title"\n2\tno quotes here\n', ['"A title"', "no quotes here"]),
        ('1\t"One, two"\n2\tthree, four\n', ['"One, two"', "three, four"]),
        ('1\t"One, two"\n2\tthree four\n', ["One, two", "three four"]),
        ("1\tid\n2\t\n", ["id", ""]),
        ('1,"a list:\nid,text\nends"\n', ["a list: id,text ends"]),
        ("id,abstract,body\n1,in short,at length\n2,alone,\n", ["in short at length", "alone"]),
        ("a\tfirst text\nb\tsecond text\n", ["first text", "second text"]),
        ("intro\tHow to read this guide\nch1\tTrees\n", ["How to read this guide", "Trees"]),
        ('{"arm": "a limb", "body": "the whole", "eye": "an organ"}', ["a limb", "the whole", "an organ"]),
        ('{"data": {"text": "on data"}, "faq": {"text": "on questions"}}', ["on data", "on questions"]),
        ("<DOC><DOCNO>1</DOCNO><TEXT>if a<b then stop</TEXT></DOC>", ["if a<b then stop"]),
        ("<DOC><DOCNO>1</DOCNO><TITLE>Oak</TITLE><DESCRIPTION>a tree</DESCRIPTION></DOC>", ["Oak a tree"]),
        ("id,title,abstract\n1,Cats,in short\n", ["Cats in short"]),
    ],
)
def test_read_documents_edge_case_text_is_preserved(write_file, content, expected):
    assert list(read_dict(write_file(content)).values()) == expected


def test_read_documents_numeric_json_ids_are_preserved(write_file):
    assert read_dict(write_file('{"id": 1e5, "text": "a"}\n{"id": 1.50, "text": "b"}')) == {"1e5": "a", "1.50": "b"}


CELLS = st.lists(st.text(' a,;"\n\N{SNOWMAN}').map(lambda text: f"a {text} b"), min_size=1, max_size=4)


@pytest.mark.slow
@given(CELLS, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_read_documents_inverts_the_csv_writer(texts, delimiter, quoting):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(enumerate(texts))
    Path("file.txt").write_bytes(file.getvalue().encode())
    assert list(read_dict(Path("file.txt")).values()) == list(map(normalise, texts))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("file.txt", "The tide, and the moon\n\nthe deep sea\n"),
        ("file.csv", '"The tide, and the moon"\nthe deep sea\n'),
        ("file.csv", "Text\nThe tide, and the moon\nthe deep sea\n"),
        ("file.csv", 'title,text,language\nThe,"tide, and the moon",en\nthe,deep sea,en\n'),
        ("file.json", '["The tide, and the moon", "the deep sea"]'),
        (
            "file.jsonl",
            '{"id": null, "page_content": "The tide, and the moon", "metadata": {"page": 1}}\n'
            '{"id": null, "page_content": "the deep sea", "metadata": {"page": 2}}',
        ),
    ],
)
def test_read_documents_without_ids_numbers_the_rows(write_file, name, content):
    assert read_dict(write_file(content, name)) == {"1": "The tide, and the moon", "2": "the deep sea"}


@pytest.mark.parametrize(
    "content",
    [
        "<top>\n<num> Number: 051\n<title> Topic: tides &amp;\nmoons\n<desc> Description:\nNot this.\n</top>\n",
        "<topics>\r\n <TOP lang='en'><NUM>051</NUM><TITLE>tides & moons</TITLE><NARR>No.</NARR></TOP>\r\n</topics>",
        '<?xml version="1.0"?>\n<web><topic number="051"><query>tides &amp; moons</query><subtopic/></topic></web>',
        "<topics>\n<topic><number>051</number><title>tides &amp; moons</title></topic></topics>",
        '{"query": {"qid": "051", "text": "tides & moons"}, "candidates": []}',
        '{"051": "tides & moons"}',
        "topic,title\n051,tides & moons",
    ],
)
def test_read_queries_trec_topic_returns_number_and_title(write_file, content):
    assert read_dict(write_file(content), read_queries) == {"051": "tides & moons"}


def test_read_documents_parquet_returns_the_same_texts():
    FRAME.assign(embedding=[[0.5], [1.5]]).to_parquet("texts.parquet")
    assert read_dict(Path("texts.parquet")) == EXPECTED_TEXTS
    pd.DataFrame({"id": [2**60 + 1, 2], "text": ["a", None]}).to_parquet("numbers.parquet")
    assert read_dict(Path("numbers.parquet")) == {str(2**60 + 1): "a", "2": ""}


@pytest.mark.parametrize(
    ("index", "expected_ids"),
    [
        (pd.RangeIndex(2, name="doc_id"), ["0", "1"]),
        (pd.RangeIndex(10, 30, 10), ["10", "20"]),
        (pd.RangeIndex(2), ["1", "2"]),
        (pd.Index([Decimal(7), Decimal(9)], name="id"), ["7", "9"]),
        (pd.Index([UUID(int=7), UUID(int=9)], name="id"), [str(UUID(int=7)), str(UUID(int=9))]),
    ],
)
def test_read_documents_parquet_index_returns_the_ids(index, expected_ids):
    pd.DataFrame({"text": ["a tree", "a bush"]}, index=index).to_parquet("texts.parquet")
    assert list(read_dict(Path("texts.parquet"))) == expected_ids


@pytest.mark.parametrize("header", ["Search term", "Suchbegriff"])
def test_read_queries_single_csv_column_with_unknown_header_needs_the_option(write_file, header):
    path = write_file(f"{header}\nbees\ntide table\n", "file.csv")
    with pytest.raises(RankbenchError, match=r"line 1: .*header.*--text-column"):
        read_dict(path, read_queries)
    assert read_dict(path, read_queries, text_column=header) == {"1": "bees", "2": "tide table"}


def test_read_documents_xlsx_skips_titles_and_sheets_without_a_header():
    with pd.ExcelWriter("texts.xlsx") as writer:
        pd.DataFrame([["Read me"]]).to_excel(writer, sheet_name="notes", header=False, index=False)
        rows = [["Our passages", None], [None, None], ["id", "text"], *EXPECTED_TEXTS.items(), [12, 3.5]]
        pd.DataFrame(rows).to_excel(writer, sheet_name="data", header=False, index=False, startcol=1)
    assert read_dict(Path("texts.xlsx")) == EXPECTED_TEXTS | {"12": "3.5"}


def test_read_documents_xlsx_with_two_tables_lists_the_sheets():
    with pd.ExcelWriter("texts.xlsx") as writer:
        for name in ("old", "new"):
            FRAME.to_excel(writer, sheet_name=name, index=False)
    with pytest.raises(RankbenchError, match="'old', 'new'"):
        read_dict(Path("texts.xlsx"))


@pytest.mark.parametrize("name", ["file.xlsx", "file.parquet"])
def test_read_documents_damaged_binary_file_raises(write_file, name):
    with pytest.raises(RankbenchError, match=f"{name} is not a readable"):
        read_dict(write_file("id,text\n", name))


def test_read_documents_directory_returns_relative_ids(write_file, capsys):
    for name, content in {"a.txt": "one\r\n\r\ntwo", "sea/b c.MD": "# three", ".git/c.txt": "", "d.pdf": ""}.items():
        write_file(content, f"notes/{name}")
    assert read_dict(Path("notes").resolve()) == {"a": "one two", "sea/b c": "# three"}
    assert "'d.pdf'" in capsys.readouterr().err
    write_file("café".encode("cp1252"), "notes/a.md")
    assert read_dict(Path("notes"), encoding="a.md=cp1252") == {
        "a.md": "café",
        "a.txt": "one two",
        "sea/b c.MD": "# three",
    }


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_read_documents_other_encoding_needs_the_option(write_file, encoding):
    path = write_file("id\ttext\r\n1\t“Crème”\r\n".encode(encoding))
    with pytest.raises(RankbenchError, match=r"file.txt, line \d: .*--encoding file.txt=NAME"):
        read_dict(path)
    assert read_dict(path, encoding=encoding) == {"1": "“Crème”"}
    assert read_dict(path, encoding=[f"file.txt={encoding}", "ascii"]) == {"1": "“Crème”"}


@pytest.mark.parametrize(
    ("encoding", "message"), [("klingon", "klingon"), ("hex", "hex"), ("x=cp1252", "'x'"), ("utf-16", "not UTF-16")]
)
def test_read_documents_wrong_encoding_raises(write_file, encoding, message):
    with pytest.raises(RankbenchError, match=message):
        read_dict(write_file("1\tone\n"), encoding=encoding)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("isbn,blurb\nb1,a tale\n", {"id_column": "ISBN", "text_column": "blurb"}, {"b1": "a tale"}),
        ("id,docno,text\n0,b1,a tale\n", {"id_column": ["qid", "docno"]}, {"b1": "a tale"}),
        ("id,text,body\nb1,a tale,a poem\n", {"text_column": "body"}, {"b1": "a poem"}),
        ("id,title,year\nb1,a tale,1900\n", {"text_column": "title"}, {"b1": "a tale"}),
        ("text,clicks\na tale,40\n", {"id_column": "row-number"}, {"1": "a tale"}),
        ('{"text": "a tale", "metadata": {"id": "b1"}}', {"id_column": "metadata.id"}, {"b1": "a tale"}),
    ],
)
def test_read_documents_ambiguous_columns_need_options(write_file, content, options, expected):
    with pytest.raises(RankbenchError, match=r"line 1: .*--(id|text)-column"):
        read_dict(write_file(content))
    assert read_dict(write_file(content), **options) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\ta\n2,b\n", "line 2: expected 2 columns, and found 1"),
        ("1,a\n\n2,b, c\n", "line 3: expected 2 columns, and found 3.*Put quotes"),
        (
            '1,"a\n\nb"\n' + "".join(f"x{index},a\n" for index in range(2100)) + "2,b,c,d,e\n",
            "line 2104: .*too many columns",
        ),
        ("1\ttitle\tbody\n", "line 1: there are 3 columns and no known header"),
        ("1\ta\n1\tb\n", "line 2: the id '1' occurs twice"),
        ("1\ta\n\tb\n", "line 2: '' is not usable as an id"),
        ('1,a\n2,"b\n3,c\n', "line 2: a quoted text is not closed"),
        ('1,a\n2,"b\n3,"c"\n', "line 2: a quoted text is not closed"),
        ("Nummer\tAbsatz\n1\ta\n2\tb\n", "line 1: .*header.*'Nummer', 'Absatz'"),
        ("name,short description\noak,a tall tree\n", "line 1: .*header.*'name', 'short description'"),
        ("ISBN13,Blurb\n978,a tall tree\n979,a low bush\n", "line 1: .*header.*'ISBN13', 'Blurb'"),
        ("Nr,What is the page about?\n1,a tall tree\n2,a low bush\n", "line 1: .*header.*'Nr'"),
        ("slug,search phrase\noak,a tall tree\n", "line 1: .*header.*'slug'"),
        ("d1,2024-01-02\nd2,2024-01-03\n", "line 1: the last column holds .*dates"),
        ("product_id,text\nA1,a tree\nA1,a bush\n", "line 1: .*'product_id' could be the id"),
        ('{"ids": ["a", "b"], "documents": ["a tree", "a bush"]}', "line 1: each of the keys 'ids', 'documents'"),
        ('{"queries": {"q": "oak"}, "articles": {"a": "a tree"}}', "line 1: each of the keys 'queries', 'articles'"),
        ('[["id", "text"], ["a"]]', "record 2: expected an array with the values of 'id', 'text'"),
        ("0,1\nd1,a tall tree\n", "line 1: .*header.*'0', '1'"),
        ("id,link\n1,https://a.example\n", "line 1: no column is named text.*'id', 'link'"),
        ("pid,views\n1,20\n", "line 1: no column is named text.*'pid', 'views'"),
        ("d1,https://a.example\nd2,https://b.example\n", "line 1: the last column holds numbers or URLs"),
        ("1\tA title\tA body\tnews\n", "line 1: the second of four columns is not a URL"),
        ("Our export\t\n1\ta\n", "line 1: the first column has spaces"),
        ("Our export\n1\ta\n", "line 1: .*may be a title"),
        ("Our export\n1,a\n2,b\n", "line 1: the lines may start with ids"),
        ("1 a tall tree\n2 a low bush\n", "line 1: the lines may start with ids"),
        ("id|text\noak|a tall tree\n", "line 1: the columns are separated by"),
        ("Stock,2026\nid,blurb\nd1,a tall tree\n", "line 1: this may be a title"),
        ("Stock26,\nsku,blurb\nd1,a tall tree\n", "line 1: this may be a title"),
        ("species,habitat\noak,forest\n", "line 1: .*header.*'species', 'habitat'"),
        ("a tall tree,12\na low bush,7\n", "line 1: the lines may end in a column"),
        ("id,text" + ",x" * 20_000, "line 1: the row exceeds the limit of 20,000 columns"),
        ("1\ta\0\n", "line 1: .*NUL"),
        ('{"id": "1", "text": "a"}\n{"id": "2"}\n', "line 2: no column is named text"),
        ('{"id": "1", "text": "a"}\n{"text": "b c"}\n', "line 2: only some records have an id"),
        ('{"id": "1", "text": ["a"]}\n', "line 1: 'text' has the type list"),
        ('{"id": "1", "text": "a"}\n{"id"\n', "line 2: this is not valid JSON"),
        ('[\n\n{"id": "1", "text": "a"},\n]', "line 3: this is not valid JSON"),
        ('{"1": "a", "1": "b"}', "line 1: the key '1' occurs twice"),
        ("<DOC>\n<DOCNO>1</DOCNO>\n</DOC>\n<DOC>\n<DOCNO>2</DOCNO>\n", "line 4: this TREC <DOC> has no </DOC>"),
        ("<DOC>\n<TEXT>a</TEXT>\n</DOC>\n", "line 1: .*exactly one <DOCNO>"),
        ("<html>\n<p>a</p>\n</html>\n", "is markup without any of TREC's <DOC>"),
        ("\n", "is empty"),
    ],
    ids=lambda value: value[:40],
)
def test_read_documents_invalid_input_names_line_and_cause(write_file, content, message):
    with pytest.raises(RankbenchError, match=f"file.txt.*{message}"):
        read_dict(write_file(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query_no\tquery_string\nalpha\tbig cat\n", "line 1: .*header"),
        ("question,clicks\nbig cat,9\nold oak,7\n", "line 1: .*'clicks' could be the id"),
        ("id,qid,query\n0,q1,big cat\n", "line 1: each of 'id', 'qid' could be the id"),
        ("<top>\n<num> 1\n</top>\n", "line 1: this TREC topic must have"),
        ("<topics>\n<topic><query>a</query></topic></topics>", "topic 1: expected a TREC XML topic"),
        ('<topics>\n<topic number="1">', "valid XML.*line 2"),
    ],
)
def test_read_queries_invalid_input_names_line_and_cause(write_file, content, message):
    with pytest.raises(RankbenchError, match=message):
        read_dict(write_file(content), read_queries)


def test_read_queries_truncated_gzip_raises(write_file):
    path = write_file("1\ttext\n", "file.gz")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(RankbenchError, match="not a complete gzip file"):
        read_queries(path)


@pytest.mark.parametrize("content", ["1\t" + "a" * 99, json.dumps(["a"] * 50, indent=1)])
def test_read_documents_above_size_limit_raises(write_file, monkeypatch, content):
    monkeypatch.setattr(lines, "MAX_CHARACTERS", 64)
    with pytest.raises(RankbenchError, match="limit of 64 characters"):
        read_dict(write_file(content))


@pytest.mark.slow
def test_read_documents_streams_before_reaching_a_late_error(write_file):
    path = write_file("".join(f"{index},a tree\n" for index in range(9000)) + '9000,"a\n')
    documents = iter(read_documents(path))
    assert next(documents) == ("0", "a tree")
    with pytest.raises(RankbenchError, match="line 9001"):
        list(documents)


@pytest.mark.slow
def test_open_task_builtin_does_not_import_pandas():
    program = "import sys, rankbench.cli.app, rankbench.tasks.task as task; task.open_task('demo').pool; "
    output = subprocess.check_output([sys.executable, "-c", program + "print('pandas' in sys.modules)"], text=True)
    assert output.strip() == "False"
