"""A small file that unpacks to gigabytes is refused before it is unpacked."""

import zipfile
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter

from tgrpo.core.errors import InputError
from tgrpo.data import rows
from tgrpo.data.tables import Layout

TABLE = Layout(lambda name: name == "question")


def repeated(text, count):
    return pyarrow.DictionaryArray.from_arrays(numpy.zeros(count, "int32"), [text])


def parquet(column, **options):
    table = pyarrow.table({"question": column})
    pyarrow.parquet.write_table(table, "rows.parquet", compression="zstd", store_schema=False, **options)
    return Path("rows.parquet")


SHAPES = {
    "column": lambda texts: texts,
    "one list": lambda texts: pyarrow.ListArray.from_arrays([0, len(texts)], texts),
    "struct": lambda texts: pyarrow.StructArray.from_arrays([texts], ["text"]),
    "map": lambda texts: pyarrow.MapArray.from_arrays([0, len(texts)], list(map(str, range(len(texts)))), texts),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_repeated_text_counts_each_time(shape):
    assert rows.read_rows(parquet(shape(repeated("small", 30)), row_group_size=7))
    file = parquet(shape(repeated("x" * 100_000, 30_000)))
    with pytest.raises(InputError, match="unpacks to over 500 MB"):
        rows.read_rows(file)


def test_millions_of_empty_rows_are_refused():
    with pytest.raises(InputError, match="unpacks to over 500 MB"):
        rows.read_rows(parquet(pyarrow.nulls(5_000_000, "int8")))


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"])
def test_other_encodings_are_read_within_the_limit_and_refused_past_it(monkeypatch, encoding):
    monkeypatch.setattr(rows, "MAX_DATA_BYTES", 2**20)
    options = {"use_dictionary": False, "column_encoding": encoding}
    assert len(rows.read_rows(parquet(["x" * 10_000] * 50, **options), 2**20)) == 50
    with pytest.raises(InputError, match="unpacks to over 1 MB"):
        rows.read_rows(parquet(["x" * 10_000] * 500, **options), 2**20)


@pytest.mark.parametrize(
    "cells", [{(1_048_575, 94): " "}, {(row, 0): "x" * 32_000 for row in range(1, 20_000)}], ids=["far", "repeated"]
)
def test_a_workbook_counts_its_grid_and_its_shared_texts(cells):
    with xlsxwriter.Workbook("rows.xlsx") as book:
        sheet = book.add_worksheet()
        for place, text in ({(0, 0): "question"} | cells).items():
            sheet.write_string(*place, text)
    with pytest.raises(InputError, match="unpacks to over 500 MB"):
        rows.read_rows(Path("rows.xlsx"), table=TABLE)


def test_a_far_cell_with_only_a_format_takes_no_room():
    with xlsxwriter.Workbook("rows.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["question", "Why?"])
        sheet.write_blank(1_048_575, 94, None, book.add_format({"bold": True}))
    assert len(rows.read_rows(Path("rows.xlsx"), table=TABLE)) == 1


def test_an_ods_file_counts_its_repeated_rows():
    cell = f'<table:table-cell office:value-type="string"><text:p>{"x" * 3000}</text:p></table:table-cell>'
    with zipfile.ZipFile("rows.ods", "w") as archive:
        archive.writestr("content.xml", f'<table:table-row table:number-rows-repeated="1000000">{cell}')
    with pytest.raises(InputError, match="unpacks to over 500 MB"):
        rows.read_rows(Path("rows.ods"), table=TABLE)


def test_an_ods_file_counts_its_grid():
    gap = '<table:table-row table:number-rows-repeated="1000000"/><table:table-row>'
    cells = '<table:table-cell table:number-columns-repeated="90"/><table:table-cell office:value-type="string">'
    with zipfile.ZipFile("rows.ods", "w") as archive:
        archive.writestr("content.xml", f"{gap}{cells}</table:table-cell>")
    with pytest.raises(InputError, match="unpacks to over 500 MB"):
        rows.read_rows(Path("rows.ods"), table=TABLE)
