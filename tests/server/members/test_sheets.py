"""A sheet gives the same members however it was saved."""

import tracemalloc
from datetime import date, datetime
from io import BytesIO
from zipfile import ZipFile

import pytest
from openpyxl import Workbook
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from kernelface.errors import KernelfaceError
from kernelface.server.http.problems import SheetChoices
from kernelface.server.members.cells import is_small_correction
from kernelface.server.members.member_list import read_member_list
from kernelface.server.members.schemas import SyncOptions
from kernelface.times import format_time

CLEAN = 'external_id,name,valid_until\n007,"O\'Neil, Zoë",2036-03-14\n1012,Jürgen Weiß,2036-04-03\n'
MEMBERS = [
    ("007", {"name": "O'Neil, Zoë", "valid_until": "2036-03-14T22:59:59+00:00"}),
    ("1012", {"name": "Jürgen Weiß", "valid_until": "2036-04-03T21:59:59+00:00"}),
]
HEADER = ["external_id", "name", "valid_until"]
ZONE = "Europe/Berlin"


def read(data, columns=(), keep=(), only=(), remembered=None, **others):
    options = SyncOptions(column=columns, keep=keep, only=only, **others)
    data = data.encode() if isinstance(data, str) else data
    return read_member_list(data, SheetChoices(**remembered or {}), options, ZONE)


def members(data, **choices):
    sheet = read(data, **choices)
    assert sheet.skipped == []
    return [(row.external_id, row.details) for row in sheet.rows]


def ends(data, **choices):
    times = [details["valid_until"] for _, details in members(data, **choices)]
    return [time and format_time(time, ZONE, end_of_day=True) for time in times]


def refusal(data, **choices):
    with pytest.raises(KernelfaceError) as caught:
        read(data, **choices)
    return caught.value


def separated(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"{delimiter} ", ", ").replace('"', "")


def dated(first, second):
    return CLEAN.replace("2036-03-14", first).replace("2036-04-03", second)


def with_date(text, field="valid_until"):
    return f'external_id,name,{field}\n1,s1,"{text}"\n'


def workbook(edit=lambda sheet: None, **sheets):
    book, file = Workbook(), BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.number_format = "000"
        edit(sheet)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        separated("\t").encode("utf-16"),
        separated("\t").encode("utf-16-le"),
        "sep=;\n" + separated(";"),
        "Members, as of May\n\n" + separated(";").replace("\n", "\n;;\n\n"),
        CLEAN.replace("external_id,name,valid_until", "External ID, NAME ,Valid Until"),
        CLEAN.replace("007", '"=""007"""'),
        CLEAN.replace("1012", "1012.0"),
        CLEAN.replace("1012", '"1,012"'),
        CLEAN + CLEAN,
        CLEAN + "Total members: 2,,\n",
        CLEAN + "Total,2",
        CLEAN + "Total,2 members,\n",
        CLEAN + ",Total,Members: 2\n",
        CLEAN + "2 members,,\n",
        dated("2036-03-14T00:00:00Z", "2036-04-03T00:00:00.000+02:00"),
        CLEAN + "1012,Jürgen Weiß,2020-04-03\n",
        dated("14.03.2036", "03.04.2036"),
        dated("3/14/36", "4/3/36"),
        dated("14/03/2036 00:00", "3/4/2036 12:00:00 AM"),
        dated("14-Mar-36", '"April 3rd, 2036"'),
        dated("49748.5", "2036/4/3"),
        dated("2036年3月14日", "3 avril 2036"),
        dated("14. März 2036", "2036. 4. 3."),
    ],
)
def test_every_way_of_saving_gives_the_same_members(saved):
    assert members(saved) == MEMBERS


def test_a_workbook_gives_them_too():
    rows = [["Members"], [], ["External ID", "Name", "Valid until"]]
    rows += [[7, "O'Neil, Zoë", datetime(2036, 3, 14)], [], [1012.0, "Jürgen Weiß", date(2036, 4, 3)], ["Total", 2]]
    assert members(workbook(Notes=[["none"]], Members=rows)) == MEMBERS
    assert [row.line for row in read(workbook(Members=rows)).rows] == [4, 6]
    two = workbook(Former=rows[:4], Members=rows)
    assert refusal(two).extra["worksheets"] == ["Former", "Members"]
    assert members(two, worksheet="members") == MEMBERS


def test_an_opendocument_sheet_is_read_with_its_merged_cells_and_without_hidden_tables():
    def row(*cells, repeated=1):
        return f'<table:table-row table:number-rows-repeated="{repeated}">{"".join(cells)}</table:table-row>'

    def text(value):
        return f"<table:table-cell><text:p>{value}</text:p></table:table-cell>"

    header, padding = row(*map(text, HEADER)), '<table:table-cell table:number-columns-repeated="16000"/>'
    merged = '<table:table-cell office:date-value="2036-03-14" table:number-rows-spanned="2"/>'
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "style")
    )
    content = f"""<office:document-content {spaces}>
        <style:style style:name="hidden"><style:table-properties table:display="false"/></style:style>
        <table:table table:name="Old" table:style-name="hidden">{header}</table:table>
        <table:table table:name="Empty"/>
        <table:table table:name="Members">{row(padding, repeated=2)}{header}
        {row(text("007"), text("s1<text:s/>a"), merged, padding)}
        {row(text("8"), text("s2"), "<table:covered-table-cell/>")}{row(padding, repeated=1_000_000)}
        </table:table></office:document-content>"""
    with ZipFile(file := BytesIO(), "w") as archive:
        archive.writestr("content.xml", content)
    rows = read(file.getvalue()).rows
    assert [(row.line, row.external_id, row.details["name"]) for row in rows] == [(4, "007", "s1 a"), (5, "8", "s2")]
    assert ends(file.getvalue()) == ["2036-03-14"] * 2


def test_a_merged_date_applies_to_each_row_and_a_formula_needs_a_stored_value():
    rows = [HEADER, [1, "s1", date(2026, 3, 14)], [2, "s2"], [3, "s3"]]
    assert ends(workbook(lambda sheet: sheet.merge_cells("C2:C3"), Members=rows)) == ["2026-03-14"] * 2 + [None]
    sheet = read(workbook(Members=[HEADER, [1, "s1", "=EDATE(D2,12)"], [2, 0]]))
    assert (sheet.rows, len(sheet.skipped)) == ([], 2)
    assert "no stored value" in sheet.skipped[0].detail


def test_a_date_in_an_east_asian_format_counts_from_the_workbooks_own_epoch():
    def as_saved_on_an_old_mac(sheet):
        sheet.parent.epoch = CALENDAR_MAC_1904
        sheet["C2"]._style.numFmtId = 31  # yyyy年m月d日

    rows = [HEADER, [1, "s1", date(2036, 3, 14)]]
    assert ends(workbook(as_saved_on_an_old_mac, Members=rows)) == ["2036-03-14"]


def test_only_content_counts_and_empty_space_takes_no_memory():
    def decorate(sheet):
        for row in range(1, 400):
            sheet.cell(row, 16_384).font = Font(bold=True)
        sheet["XFD1048576"] = "a stray note"

    files = [workbook(decorate, Members=[HEADER, [1, "s1"]]), (with_date("") + "\n" * 100_000).encode()]
    blank_lines = b"\n" * 30 * 2**20
    tracemalloc.start()
    try:
        assert [len(read(file).rows) for file in files] == [1, 1]
        assert refusal(blank_lines).code == "too_large"
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "encoding"), [("José", "cp1252"), ("Dvořák Jiří", "cp1250"), ("Петров", "cp1251")])
def test_a_code_page_is_asked_for_and_unicode_never_needs_one(name, encoding):
    text = f"external_id;name\n1;s1\n2;{name}\n"
    question = refusal(text.encode(encoding)).extra
    assert question["parameter"] == "encoding"
    assert {each["encoding"]: each["names"] for each in question["encodings"]}[encoding] == [name]
    for saved in (text.encode(encoding), text.encode(), text.encode("utf-16")):
        assert members(saved, remembered={"encoding": encoding})[-1] == ("2", {"name": name})


@pytest.mark.parametrize("encoding", ["utf-16", "unicode_escape", "hex", "no-such-encoding"])
def test_an_encoding_that_does_not_fit_is_asked_for_again(encoding):
    assert refusal(b"external_id,name\n1,\\ud800Jos\xe9\n", encoding=encoding).extra["parameter"] == "encoding"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_is_cut_within_a_letter_is_not_read_in_the_remembered_code_page(encoding):
    cut = "external_id,name\n1,Zoë A\n2,José".encode(encoding)[:-1]
    assert "cut off" in refusal(cut, remembered={"encoding": "cp1252"}).detail


def test_day_and_month_are_never_guessed():
    error = refusal(unclear := dated("01/02/2036", "03/04/2036"))
    assert (error.code, '"01/02/2036", on line 2' in error.detail) == ("ambiguous_dates", True)
    assert refusal(dated("14/03/2036", "04/23/2036")).code == "ambiguous_dates"
    assert [ends(unclear, date_order=order)[0] for order in ("dmy", "mdy")] == ["2036-02-01", "2036-01-02"]
    assert ends(unclear, remembered={"date_order": "mdy"})[0] == "2036-01-02"
    assert refusal(dated("01/02/2036", "14/03/2036"), remembered={"date_order": "mdy"}).code == "ambiguous_dates"


@pytest.mark.parametrize(
    ("texts", "end"),
    [
        (["31-Dec-99", "31/12/99"], "2099-12-31"),
        (["1 Sept 2036", "01SEP2036", "Monday, September 1, 2036", "2036년 9월 1일"], "2036-09-01"),
        (["Never", "Lifetime", "N/A", "NULL", "-", "0000-00-00"], None),
    ],
)
def test_dates_are_read_as_people_write_them(texts, end):
    assert [ends(with_date(text))[0] for text in texts] == [end] * len(texts)


def test_consent_was_given_in_the_past():
    for text in ("14/03/98", "14-Mar-98"):
        assert members(with_date(text, "consented_at"))[0][1]["consented_at"].startswith("1998-03-13T23")


@pytest.mark.parametrize("text", ["Mar-36", "tomorrow", "in 2 days", "14/03/2579", "1970-01-01", "1 listopada 2036"])
def test_an_unclear_date_is_a_bad_row(text):
    assert [row.line for row in read(with_date(text)).skipped] == [2]


def test_other_headings_are_mapped_and_other_columns_kept_only_if_asked():
    text = "No,First,Middle,Last,Plan,Expires at,Consent\n1,s1,NULL,a,gold,2036-01-01,no\n"
    sheet = read(text, columns=["external_id=no", "name=First", "name=Middle", "name=Last"], keep=["plan"])
    assert sheet.rows[0][1:] == ("1", {"name": "s1 a"}, {"Plan": "gold"}, "", None)
    assert sheet.header.unused_headings() == ["Expires at", "Consent"]
    assert refusal(text, columns=["external_id=No", "name=Surname"]).code == "invalid_sheet"


def test_the_headings_on_offer_are_the_headers_and_not_the_widest_rows():
    rows = [["Club list"], ["No", "First", "Last"], [1, "s1", "a"], [2, "s2", "b", "paid cash"], [3, "s3", "c"]]
    question = refusal(workbook(Members=rows, Payments=[list("abcdef")])).extra
    assert (question["headings"], question["worksheets"]) == (["No", "First", "Last"], ["Members", "Payments"])
    assert refusal("No,First,Last\n1,s1,a,Jr\n").extra["headings"] == ["No", "First", "Last"]


def test_each_bad_row_has_its_line_and_the_others_go_on():
    rows = [",s1,", "2,s2,31.02.2036", "3,s3,2016-13-01", '4,"s4,', "5,s5,", "6,s,6,2036-01-01", "7,#SPILL!,"]
    rows += ["1.23457E+11,s8,", "9,s9,", "9,s10,", "11,s11,2036-01-01", "2,s2,2030-01-01", ""]
    sheet = read("\n".join(["external_id,name,erase", *rows]), columns=["expires_at=erase"])
    assert [row.external_id for row in sheet.rows] == ["5", "11"]
    assert sorted(row.line for row in sheet.skipped) == [2, 3, 4, 5, 7, 8, 9, 10, 11]


def test_a_stray_quote_does_not_spoil_a_later_cell_of_several_lines():
    sheet = read('external_id,name,note\n1,"s1,\n2,s2,\n3,s3,"two\nlines"\n4,s4,\n')
    assert ([row.line for row in sheet.skipped], [row.line for row in sheet.rows]) == ([2], [3, 4, 6])


def test_a_column_that_holds_no_dates_refuses_the_sheet():
    rows = "".join(f"{number},s1,plan {number}\n" for number in range(300))
    assert "dates cannot be read" in refusal(f"external_id,name,valid_until\n{rows}").detail


@pytest.mark.parametrize("end", ["14/03/20", "14/03/2", "14/0", '"14/03'])
def test_a_file_that_is_cut_in_its_last_date_is_refused(end):
    error = refusal(f"external_id,name,valid_until\n1,s1,1/3/2036\n2,s2,{end}")
    assert (error.code, "cut off in line 3" in error.detail) == ("invalid_sheet", True)


@pytest.mark.parametrize(
    "data",
    [
        *(b"", b"\n\n", b"PK\x03\x04cut", b"\xd0\xcf\x11\xe0cut", bytes(range(256)) * 9, b"<html><table>"),
        *(CLEAN.encode()[:-13], CLEAN.encode()[:-12]),
    ],
)
def test_what_is_no_whole_sheet_is_refused(data):
    assert refusal(data).code == "invalid_sheet"


@pytest.mark.parametrize(
    ("old", "new", "is_small"),
    [
        ("Jose O'Neil", "JOSÉ ONEIL", True),
        ("Reed, Ann", "Ann Reed", True),
        ("Ann Reed", "Ann Marie Reed", True),
        ("Jon Smith", "John Smith", True),
        ("Ann Smtih", "Ann Smith", True),
        ("Ann Reed", "Ann Okafor", False),
        ("Ann Reed", "Ann", False),
        ("Ann Reed", "Ann Ree", False),
        ("John Smith", "John Smith Jr", False),
        ("Tim Lee", "Tom Lee", False),
        ("Mark Berg", "Mary Berg", False),
        ("Francis Berg", "Frances Berg", False),
        ("Wei Zhang", "Wei Zhong", False),
        ("Mario Rossi", "Maria Rossi", False),
        ("Member 1011", "Member 1012", False),
        ("山田太郎", "山田次郎", False),
    ],
)
def test_a_small_correction_is_told_from_another_name(old, new, is_small):
    assert is_small_correction(old, new) is is_small
