"""Arrow splits a file exactly as the csv module does, or else declines it."""

import io

from hypothesis import given, settings
from hypothesis import strategies as st

from bayesstack.io.tables.delimited import _cells, _rows
from bayesstack.io.tables.regular import regular_cells

CELLS = st.sampled_from(["1", "-2.5", "é", "", " ", " a", '"a,b"', '"a""b"', '""', "NA"] * 4 + [
    '"', ' "a"', '"a"b', 'a"b', '"a\nb"', '"a\r\nb,c"', "a,b", "\x1a", "\t", "\n",
])  # fmt: skip
ROWS = st.lists(
    st.tuples(CELLS, CELLS, st.sampled_from(["\n", "\r\n", "\r"])), min_size=1, max_size=3
)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(ROWS)
def test_any_rows_that_arrow_takes_have_the_same_cells_and_lines(rows):
    text = ("x,y\n1,2\n" + "".join(f"{a},{b}{end}" for a, b, end in rows)).encode()
    if (cells := regular_cells(text, 2, 2, ",")) is not None:
        lines = io.TextIOWrapper(io.BytesIO(text), "utf-8")
        expected, numbers = _cells(iter(list(_rows(lines, ","))[1:]), 2, ",")
        assert [c.strip() for c in cells.to_pylist()] == [c.strip() for c in expected.to_pylist()]
        assert numbers.tolist() == list(range(2, 2 + len(numbers)))


def test_a_file_as_r_writes_it_is_regular_and_one_with_a_blank_line_is_not():
    text = b'A title\r\n\r\n"x";"y"\r\n1,5;"a;b"\r\nNA;""\r\n'
    assert regular_cells(text, 4, 2, ";").to_pylist() == ["1,5", "a;b", "NA", ""]
    assert regular_cells(text + b"\r\n2;c", 4, 2, ";") is None
