import pytest


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (
            b"<title>One</title><p>two</p><p><b>T</b>hree<br>four</p><!-- x --><style>p{}</style>five",
            "One two Three four five",
        ),
        (b"<meta charset=latin-1><li><a>caf\xe9</a><a>&amp;c</a></html>more", "café &c more"),
        (b"", ""),
    ],
)
def test_extract_page_text_returns_visible_words(page, expected):
    from rankbench.data.web import extract_page_text  # imports ir_datasets, so IR_DATASETS_HOME must be set first

    assert extract_page_text(page, b"") == expected
