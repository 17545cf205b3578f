import pytest

from refluid import compat


@pytest.mark.parametrize(
    "text, encoded",
    [("词", "词".encode()), (["a", 1], [b"a", 1]), ({"a"}, {b"a"}), ({"k": "v"}, {b"k": b"v"})],
)
def test_text_and_bytes_convert_both_ways(text, encoded):
    assert compat.to_bytes(text) == encoded and compat.to_text(encoded) == text


def test_inplace_changes_the_container_itself():
    items = [b"a"]
    assert compat.to_text(items, inplace=True) is items and items == ["a"]


def test_arithmetic_is_python_2s():
    assert [compat.round(x) for x in (0.5, 2.5, -0.5, 0)] == [1, 3, -1, 0]
    assert compat.round(0.125, 2) == 0.13 and compat.floor_division(7, 2) == 3
    assert compat.get_exception_message(ValueError("why")) == "why"
