"""A sheet gives the same members however it was saved."""

from datetime import date, datetime
from io import BytesIO

import pytest
from openpyxl import Workbook

from kernelface.errors import KernelfaceError
from kernelface.service.sync.sheet import SheetLayout, read_sheet

CLEAN = 'external_id,name,valid_until\n007,"O\'Neil, Zoë",2036-03-14\n1012,Jürgen Weiß,2036-04-03\n'
MEMBERS = [
    ("007", {"name": "O'Neil, Zoë", "valid_until": "2036-03-14T22:59:59+00:00"}),
    ("1012", {"name": "Jürgen Weiß", "valid_until": "2036-04-03T21:59:59+00:00"}),
]


def read(data, **layout):
    return read_sheet(data.encode() if isinstance(data, str) else data, SheetLayout(**layout), "Europe/Berlin")


def members(data, **layout):
    sheet = read(data, **layout)
    assert sheet.faults == []
    return [(row.external_id, row.details) for row in sheet.rows]


def refusal(data, **layout):
    with pytest.raises(KernelfaceError) as caught:
        read(data, **layout)
    return caught.value


def separated(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"{delimiter} ", ", ").replace('"', "")


def dated(first, second):
    return CLEAN.replace("2036-03-14", first).replace("2036-04-03", second)


def workbook(**sheets):
    book, file = Workbook(), BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.number_format = "000"
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        separated(";").replace("\n", "\r\n").encode("cp1252"),
        separated("\t").encode("utf-16"),
        "sep=;\n" + separated(";"),
        "Members, as of May\n\n" + separated(";").replace("\n", "\n;;\n\n"),
        CLEAN.replace("external_id,name,valid_until", "External ID, NAME ,Valid Until"),
        CLEAN.replace("007", '"=""007"""'),
        CLEAN + CLEAN,
        dated("14.03.2036", "03.04.2036"),
        dated("3/14/36", "4/3/36"),
        dated("14/03/2036 00:00", "3/4/2036 12:00:00 AM"),
        dated("14-Mar-36", '"April 3rd, 2036"'),
        dated("49748", "2036/4/3"),
    ],
)
def test_every_way_of_saving_gives_the_same_members(saved):
    assert members(saved) == MEMBERS


def test_a_workbook_gives_them_too():
    rows = [["Members"], [], ["External ID", "Name", "Valid until"]]
    rows += [[7, "O'Neil, Zoë", datetime(2036, 3, 14)], [], [1012.0, "Jürgen Weiß", date(2036, 4, 3)]]
    assert members(workbook(Notes=[["none"]], Members=rows)) == MEMBERS
    assert [row.line for row in read(workbook(Members=rows)).rows] == [4, 6]
    two = workbook(Former=rows[:4], Members=rows)
    assert refusal(two).extra == {"worksheets": ["Former", "Members"]}
    assert members(two, worksheet="members") == MEMBERS


@pytest.mark.parametrize(("name", "encoding"), [("Muñoz", "cp1252"), ("Dvořák Jiří", "cp1250"), ("Петров", "cp1251")])
def test_one_name_among_many_plain_ones_tells_the_code_page(name, encoding):
    text = "external_id;name\n" + "".join(f"{number};Member {number}\n" for number in range(300)) + f"x;{name}\n"
    assert members(text.encode(encoding))[-1] == ("x", {"name": name})


def test_day_and_month_are_never_guessed():
    error = refusal(unclear := dated("01/02/2036", "03/04/2036"))
    assert (error.code, '"01/02/2036", on line 2' in error.detail) == ("ambiguous_dates", True)
    assert refusal(dated("14/03/2036", "04/23/2036")).code == "ambiguous_dates"
    days = [members(unclear, date_order=order)[0][1]["valid_until"][:10] for order in ("dmy", "mdy")]
    assert days == ["2036-02-01", "2036-01-02"]


def test_other_headings_are_mapped_and_other_columns_kept_only_if_asked():
    text = "No,First,Last,Plan,IBAN\n1,s1,a,gold,x\n"
    assert refusal(text).extra == {"headings": ["No", "First", "Last", "Plan", "IBAN"]}
    sheet = read(text, columns=["external_id=no", "name=First", "name=Last"], keep=["plan"])
    assert (sheet.rows[0][1:4], sheet.ignored) == (("1", {"name": "s1 a"}, {"Plan": "gold"}), ["IBAN"])
    assert refusal(text, columns=["external_id=No", "name=Surname"]).code == "invalid_sheet"


def test_each_bad_row_has_its_line_and_the_others_go_on():
    rows = [",s1,", "2,s2,31.02.2036", "3,s3,2016-01-01", '4,"s4,', "5,s5,", "6,s,6,2036-01-01", "7,#N/A,"]
    rows += ["1.23457E+11,s8,", "9,s9,", "9,s10,", "11,s11,2036-01-01", "12,s"]
    sheet = read("\n".join(["external_id,name,expires_at", *rows]))
    assert [row.external_id for row in sheet.rows] == ["5", "11"]
    assert sorted(fault.line for fault in sheet.faults) == [2, 3, 4, 5, 7, 8, 9, 10, 11, 13]


@pytest.mark.parametrize("data", [b"", b"\n\n", b"PK\x03\x04cut", b"\xd0\xcf\x11\xe0cut", bytes(range(256)) * 9])
def test_what_is_no_sheet_is_refused(data):
    assert refusal(data).code == "invalid_sheet"
