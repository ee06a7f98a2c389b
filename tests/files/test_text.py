import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bluesky_hexapole import HexapoleError, Recording
from bluesky_hexapole.documents import FIELD
from bluesky_hexapole.errors import DataError, RefusedError
from bluesky_hexapole.tables import formats, read_path, text

ROWS = "0,1.5,-2,3\n0.5,4,5.25,-6\n1250,7,8,9\n"
CLEAN = "time,field_x,field_y,field_z\n" + ROWS
PATH = [[0, 1.5, -2, 3], [0.5, 4, 5.25, -6], [1250, 7, 8, 9]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        file = tmp_path / "path.txt"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return np.column_stack(read_path(file, **options)).tolist()

    return read


SAME = {
    "clean": CLEAN,
    "no header": ROWS,
    "no header, tabs, title": "# my first test path\n\n" + ROWS.replace(",", "\t"),
    "no header, semicolons": GERMAN.split("\n", 1)[1],
    "no header, spaces and decimal commas": GERMAN.split("\n", 1)[1].replace(";", " "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "a title in a code page": ("Messung für Jürgen\n" + CLEAN).encode("cp1252"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1250", "1.250,0"),
    "thousands commas": CLEAN.replace("1250", '"1,250"'),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "titles": "sep=,\nRun,5,Year,2027\nA title,,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,,,\n  \n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "comments and a footer": CLEAN.replace("1250", "# 1,2,3,4\n1250") + "End of data\n",
    "a repeated header": CLEAN.replace("1250", "time,field_x,field_y,field_z\n1250"),
    "capitals and spaces": "TIME (S), Field X (MT), Field Y (MT), Field Z (MT)\n" + ROWS,
    "short names": "t,Bx,By,Bz\n" + ROWS,
    "bare axes": "t,x,y,z\n" + ROWS,
    "a row of units": "t,Hx,Hy,Hz\ns,mT,mT,mT\n" + ROWS,
    "only units": "s,mT,mT,mT\n" + ROWS,
    "aligned": "# time [s]   Bx [mT]  By [mT]  Bz [mT]\n  " + ROWS.replace(",", "    "),
    "typeset minus": CLEAN.replace("-", "−"),
    "Fortran": CLEAN.replace("1250", "1.25D+03"),
    "other order, other columns": "note,z,y,x,t\na,3,-2,1.5,0\n,-6,5.25,4,0.5\nb,9,8,7,1250",
    "titles with units in them": "Exposure (ms),5\nField (T),0.5\nSample,G,,\nB(t) (T)\n" + CLEAN,
    "comments with units in them": "# step: 5 ms\n# Field (T): 0.5\n" + CLEAN,
    "a title with brackets": "Title,Field (second try)\n" + CLEAN,
    "an instrument's number": "# Hall unit 3, lab G\n" + CLEAN,
    "our units in comments": "# Units: mT\nt,x,y,z\n# time in s, field in mT\n" + ROWS,
    "a remark beside true units": "# Units: G\nt (s),x (mT),y (mT),z (mT)\n" + ROWS,
    "mixed decimal marks": GERMAN.replace("5,25", "5.25"),
    "a title in Shift JIS": ("測定データ、磁場\n" + CLEAN).encode("shift_jis"),
    "a title in Windows-1251": ("Измерение поля\n" + CLEAN).encode("cp1251"),
    "pandas' default header": "0,1,2,3\n0.0,1.5,-2,3\n0.5,4,5.25,-6\n1250.0,7,8,9\n",
    "pandas' header and index": ",0,1,2,3\n0,0,1.5,-2,3\n1,0.5,4,5.25,-6\n2,1250,7,8,9\n",
    "pandas' index": ",t,x,y,z\n0,0,1.5,-2,3\n1,0.5,4,5.25,-6\n2,1250,7,8,9\n",
    "labelled rows": "n,t,x,y,z\n#1,0,1.5,-2,3\n#2,0.5,4,5.25,-6\n# done\n#3,1250,7,8,9\n",
    "labelled rows below #": "#,t,x,y,z\n# 1,0,1.5,-2,3\n# 2,0.5,4,5.25,-6\n# 3,1250,7,8,9\n",
    "some labelled rows": "n t x y z\nzero 0 1.5 -2 3\n#1 0.5 4 5.25 -6\n#2 1250 7 8 9\n",
    "a row commented out": "n,t,x,y,z\n1,0,1.5,-2,3\n#2,1,1,1,1\n3,0.5,4,5.25,-6\n4,1250,7,8,9",
    "ditto marks": 't,x,y,z,note\n0,1.5,-2,3,"\n0.5,4,5.25,-6,"\n1250,7,8,9,"\n',
    "a unit column of another quantity": "t,x,y,z,T2,unit\n" + ROWS.replace("\n", ",4,K\n"),
    "typeset minus in a short file": "0,1.5,−2,3\n0.5,4,5.25,−6\n1250,7,8,9\n",
    "labelled rows, offset": "\tn\tt\tx\ty\tz\n\t#1\t"
    + ROWS[:-1].replace("\n", "\n,#2,").replace(",", "\t"),
    "a numbered instrument": "t,x,y,z,unit\n" + ROWS.replace("\n", ",3\n"),
    "short comments below units": "Time,Bx,By,Bz\ns,mT,mT,mT\n,P1,P2,P3\n" + ROWS,
    "Markdown": "|t|x|y|z|\n|-|-|-|-|\n|" + ROWS.replace(",", "|").replace("\n", "|\n|"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, name):
    assert read(SAME[name]) == PATH


@pytest.mark.parametrize(
    ("header", "options", "time", "field"),
    [
        ("t (ms),Bx (T),By (T),Bz (T)", {}, 1e-3, 1e3),
        ("t/min,Bx/G,By/G,Bz/G", {}, 60, 0.1),
        ("time_ms,field_x_Oe,field_y_Oe,field_z_Oe", {}, 1e-3, 0.1),
        ("t,Bx [µT],By [μT],Bz [uT]", {}, 1, 1e-3),
        ("t,Hx kA/m,Hy kA/m,Hz kA/m", {}, 1, 1.2566370614),
        ("t,x,y,z\n(ms),(G),(G),(G)", {}, 1e-3, 0.1),
        ("Time,Bx,By,Bz\nms,G,G,G\nclock,probe 1,probe 2,probe 3", {}, 1e-3, 0.1),
        ("A,B,C,D\nTime,Bx,By,Bz\nms,G,G,G\n,at 300 K,,", {}, 1e-3, 0.1),
        ("Long Name,Time,Bx,By,Bz\nUnits,ms,G,G,G\nComments,,1,2,3", {}, 1e-3, 0.1),
        ("Zeit,U,V,W\nms,G,G,G\nUhr,links,oben,vorn", {"columns": ["time", *FIELD]}, 1e-3, 0.1),
        ("ms,T,T,T", {}, 1e-3, 1e3),
        ("ms,G,G,G\nt,x,y,z", {}, 1e-3, 0.1),
        ("# ms,G,G,G\nA title\nt,x,y,z", {}, 1e-3, 0.1),
        ("# Units: ms,G,G,G\nt,x,y,z", {}, 1e-3, 0.1),
        ('t,x,y,z\n"# Units: ms","G","G","G"', {}, 1e-3, 0.1),
        ("t,x \uff08G\uff09,y \uff08G\uff09,z \uff08G\uff09", {}, 1, 0.1),
        ("# Units: ms,G,G,G", {}, 1e-3, 0.1),
        ("t,x,y,z\n# Units: ms,G,G,G", {}, 1e-3, 0.1),
        ("t,x,y,z\nunit = ms,G,G,G", {}, 1e-3, 0.1),
        ("t,x,y,z\n% UNITS: ms G G G", {}, 1e-3, 0.1),
        ("t,x,y,z\n# lab\nms,G,G,G", {}, 1e-3, 0.1),
        ("t,x,y,z\n# lab\n# ms,G,G,G", {}, 1e-3, 0.1),
        ("t,x,y,z\n------\nms,G,G,G", {}, 1e-3, 0.1),
        (",Field (G),,\nt,Bx,By,Bz", {}, 1, 0.1),
        ("Clock [ms],Flux density [G]\nt,Bx,By,Bz", {}, 1e-3, 0.1),
        ("# Units: G\nt,x,y,z", {"units": {"field": "G"}}, 1, 0.1),
        ("a,b (G),c (G),d (G)\n-,-,-,-", {"columns": {"time": 0, "field": [1, 2, 3]}}, 1, 0.1),
        ("", {"units": {"field": "gauss"}}, 1, 0.1),
        (
            "Zeit,Feld X (T),Feld Y (T),Feld Z (T)",
            {"columns": {"time": "zeit", "field": "Feld"}},
            1,
            1e3,
        ),
        ("a,b (G),c (G),d (G)", {"columns": {"time": 0, "field": [1, 2, 3]}}, 1, 0.1),
        ("a,b,c,d", {"columns": ["time", "field_x", "field_y", "field_z"]}, 1, 1),
    ],
)
def test_units_and_columns(read, header, options, time, field):
    expected = np.multiply(PATH, [time, field, field, field])
    np.testing.assert_allclose(read(f"{header}\n{ROWS}", **options), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "empty"),
        ("time,x,y,z\n", "no row of numbers"),
        (b"PK\x03\x04\x14\x00\x06\x00", "damaged"),
        (b"\x1f\x8b\x08\x00\x00\x00", "not text"),
        (CLEAN.replace("5.25", ""), "Line 3: field_y is empty"),
        (CLEAN.replace("5.25", "NaN"), "Line 3: field_y is 'NaN'"),
        (CLEAN.replace("5.25", "1e999"), "Line 3: field_y is '1e999'"),
        (CLEAN.replace("0.5", "#N/A"), "Line 3: time is '#N/A'"),
        (ROWS.replace("1.5,-2,3", ",,"), "Line 1: field_x is empty"),
        (CLEAN.replace("5.25", "5,25"), "Line 3 has 5 cells.*Decimal commas"),
        (CLEAN.removesuffix(",9\n"), "Line 4 has 3 cells"),
        (CLEAN.replace("1250", "second part\n1250"), "Line 4, 'second part'"),
        (GERMAN.replace("5,25", "5.250"), "Line 3: field_y is '5.250'.*mixed decimal marks"),
        ("0,5\t2.125\t1\t1\n1,5\t2.126\t1\t1\n", "Line 1: field_x is '2.125'.*mixed"),
        ("0.5\t2,125\t1\t1\n1.5\t2,126\t1\t1\n", "Line 1: field_x is '2,125'.*mixed"),
        (CLEAN + "NaN,NaN,NaN,NaN\n", "Line 5: time is 'NaN'"),
        (CLEAN + "#N/A,#N/A,#N/A,#N/A\n", "Line 5: time is '#N/A'"),
        (CLEAN + "#DIV/0!,,,\n", "Line 5: time is '#DIV/0!'"),
        (CLEAN + "--,--,--,--\n", "Line 5: time is '--'"),
        (CLEAN + "OVLD,OVLD,OVLD,OVLD", "Line 5: time is 'OVLD'"),
        ((CLEAN + "nan,nan,nan,nan\nEnd").replace(",", " "), "Line 5: time is 'nan'"),
        ("t,x,y,z\nNaN,NaN,NaN,NaN\n" + ROWS, "Line 2: time is 'NaN'"),
        ("#N/A,#N/A,#N/A,#N/A\n" + ROWS, "Line 1: time is '#N/A'"),
        ("t,x,y,z\n46389.41667,1,2,3\n46389.41668,1,2,3\n", "like a spreadsheet date"),
        (CLEAN.encode("utf-16-le"), "UTF-16 needs a byte order mark"),
        ("n,t,x,y,z\n#1,0,1,2,3\n#2,NaN,NaN,NaN,NaN\n", "Line 3: time is 'NaN'"),
        (CLEAN + "#NV,#NV,#NV,#NV\n", "Line 5: time is '#NV'"),
        (CLEAN + "#####,#####,#####,#####\n", "Line 5: time is '#####'"),
        (CLEAN + "1.#QNAN,1.#QNAN,-1.#IND,1.#INF\n", "Line 5: time is '1.#QNAN'"),
        ("t,x,y,z,note\n0,1,2,3,in gauss\n1,1,2,3,\n", "Column 4, 'note', names the unit gauss"),
        ("# Note: field in G\n" + CLEAN, "Line 1 names the unit G"),
        (CLEAN.replace("5.25", "5\0.25"), "Line 3 has a NUL"),
        ("0,1,2,3\n1,4,5,6\n", "Line 1, 0 1 2 3, could be column numbers or data"),
        (CLEAN + "# Units: G\n", "Line 5 names the unit G"),
        (CLEAN + "All values in gauss\n", "Line 5 names the unit gauss"),
        (CLEAN.replace("1250", "# field in T from here\n1250"), "Line 4 names the unit T"),
        ("# Units: nT\n" + CLEAN, "Line 1 names the unit nT"),
        ("x,y,z,t\nmm,mm,mm,h\n" + ROWS, "unit of time is 'h'"),
        ("t,x,y,z\ns,G,G,G\n" + ROWS + "t,x,y,z\ns,T,T,T\n", "Line 7.*changes the units"),
        ("t,x,y,z,Einheit\n" + ROWS.replace("\n", ",G\n"), "Column 4, 'Einheit', names the unit G"),
        ("t,x,y,z,unit\n" + ROWS.replace("\n", ",furlong\n"), "unit of field_. is 'furlong'"),
        ("t,x (T),y (T),z (T),unit\n0,1,2,3,G\n", "in T by the file and in G elsewhere"),
        ("t,x,y,z,unit\n0,1,2,3,G\n1,1,2,3,\n2,1,2,3,T\n", "in G by the file and in T elsewhere"),
        ("t,x,y,z,unit\n0,10,20,30,G\n1,4,5,6,T\n", "in G by the file and in T elsewhere"),
        ("Units,t,x,y,z\nG,0,10,20,30\nmT,1,4,5,6\n", "in G by the file and in mT elsewhere"),
        ("t,time_unit,x,y,z\n0,s,1,2,3\n1000,ms,4,5,6\n", "time is in s by the file and in ms"),
        ("t,x,unit,y,unit,z,unit\n0,10,G,2,mT,3,mT\n", "in G by the file and in mT elsewhere"),
        ("t;Bx;By;Bz;unit_By\n0;1;2;3;mT\n1;4;50;6;G\n", "field_y is in mT by the file and in G"),
        ('t,x,y,z,note\n0,1,2,3,"a\nb"\n1,4,5,6,c\n', "Line 3, 'b', is not a row of numbers"),
        ("t,x,y,z,other\n0,1,2,3,4\n1,2,3,4\n2,1,2,3,4\n", "Line 3 has 4 cells"),
        ("t;x;y;z\n0;1,234;0;0\n1;2;3;4\n", "'1,234', which could be 1234 or 1.234"),
        (CLEAN.replace("1250", "0.25"), "from 0.5 s to 0.25 s"),
        ("time,magnitude,theta,phi\n" + ROWS, "no column field_x"),
        ("# time r theta phi\n" + ROWS.replace(",", " "), "no column field_x"),
        (ROWS.replace("\n", ",1\n"), "5 columns with no header"),
        ("t,x,y,z,x\n" + ROWS.replace("\n", ",1\n"), "field_x could be"),
        ("t,Bx,By,x,y,z\n" + ROWS.replace("\n", ",1,1\n"), "no column field_z"),
        ("t,x (mm),y (mm),z (mm)\n" + ROWS, "unit of field_x is 'mm'"),
        ("t,x (T),y,z\n" + ROWS, "'y' has no unit"),
        ("t,x (T),y (T),z (T)\ns,G,G,G\n" + ROWS, "in T by the file and in G elsewhere"),
        ("s,T,T,T\nt,x,y,z\ns,G,G,G\n" + ROWS, "in T by the file and in G elsewhere"),
        ("# Units: G\n" + CLEAN, "Line 1 names the unit G, which may be that of field_x"),
        ("# Units: G\n" + ROWS, "Line 1 names the unit G"),
        ("t,x,y,z\nUnits: G\n" + ROWS, "Line 2 names the unit G"),
        ("t,x,y,z\n# lab\n# G,G,G\n" + ROWS, "Line 3 names the unit G"),
        ("Run 5\n# The field is in gauss\n" + CLEAN, "Line 2 names the unit gauss"),
        ("# field_unit = T\n" + CLEAN, "Line 1 names the unit T"),
        (("Time Field (G)\n" + CLEAN).replace(",", " "), "Line 1 names the unit G"),
        (",,Field (G),\n" + CLEAN, "'field_x' has no unit"),
        (",Field (nT),,\n" + CLEAN, "unit of field_x is 'nT'"),
    ],
)
def test_a_file_that_cannot_be_read_surely_is_refused_with_the_cause(read, content, reason):
    with pytest.raises(DataError, match=reason):
        read(content)


def test_wrong_options_are_refused(read):
    with pytest.raises(DataError, match="in T by the file and in G by the units option"):
        read("t,x (T),y (T),z (T)\n" + ROWS, units={"field": "G"})
    with pytest.raises(RefusedError, match="key 'Bx'; use time, field, field_x"):
        read(CLEAN, columns={"Bx": "field_x"})
    with pytest.raises(DataError, match="same column"):
        read(CLEAN, columns={"field": [1, 1, 3]})
    with pytest.raises(DataError, match="no such file"):
        read_path("absent.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_micro_sign_is_decoded(read, encoding):
    assert read("t,x [µT],y [µT],z [µT]\r\n1,3000,0,0\r\n".encode(encoding)) == [[1, 3, 0, 0]]


@pytest.mark.parametrize(
    "content",
    [
        "Units,t,x,y,z\nG,0,10,20,30\nG,1,40,50,60\n",
        "t,x,y,z,unit\n0,10,20,30,G\n1,40,50,60,\n",
        "t,time_unit,x,y,z,Field Units\n0,ms,10,20,30,Oe\n1000,ms,40,50,60,Oe\n",
        "t,unit,x,unit,y,unit,z,unit\n0,ms,10,G,20,G,30,G\n1000,ms,40,G,50,G,60,G\n",
        "t;Bx;By;Bz;unit_Bx;unit_By;unit_Bz\n0;10;2;3;G;mT;mT\n1;40;5;6;G;mT;mT\n",
        "Long Name\tTime\tBx\tBy\tBz\nUnits\tms\tG\tG\tG\nComments\t\tleft\t\t\n"
        "1\t0\t10\t20\t30\n2\t1000\t40\t50\t60\n",
    ],
)
def test_unit_columns_and_labelled_unit_rows_are_applied(read, content):
    np.testing.assert_allclose(read(content), [[0, 1, 2, 3], [1, 4, 5, 6]], rtol=1e-15)


def test_first_row_0_1_2_3_is_data_if_pandas_cannot_have_written_it(read):
    assert read("0,1,2,3\n0.5,0,0,0\n1,0,0,0\n")[0] == [0, 1, 2, 3]


def test_data_row_equal_to_a_numbered_header_is_kept(read):
    assert read("0,1,2,3\n0,1,2,3\n1,4,5,6\nEnd\n") == [[0, 1, 2, 3], [1, 4, 5, 6]]


def test_negative_zero_keeps_its_sign(read):
    assert np.signbit(read("t,x,y,z\n0,-0,0,-0\n")[0]).tolist() == [False, True, False, True]


def format_lvm(x_columns, delimiter, decimal_mark, segments, intervals=(0.5, 0.5, 0.5)):
    """Format `segments`, each a list of rows of time and field in gauss, as LabVIEW does."""
    gap = [""] * (x_columns == "Multi")
    lines = [
        ["LabVIEW Measurement", ""],
        ["Writer_Version", 2],
        ["Separator", "Tab" if delimiter == "\t" else "Comma"],
        ["Decimal_Separator", "."],
        ["X_Columns", x_columns],
        ["Time", "09:00:00.5"],
        ["***End_of_Header***", ""],
    ]
    for rows in segments:
        settings = {
            "Samples": [len(rows)] * 3,
            "Time": [f"09:00:0{rows[0][0]}"] * 3,
            "Y_Unit_Label": ["Gauss"] * 3,
            "X_Dimension": ["Time"] * 3,
            "X0": [f"{rows[0][0]:E}"] * 3,
            "Delta_X": intervals,
        }
        lines += [["", ""], ["Channels", 3, "", ""]]
        lines += [[key, x, *gap, y, *gap, z, ""] for key, (x, y, z) in settings.items()]
        lines.append(["***End_of_Header***", "", "", "", ""])
        for time, x, y, z in [["X_Value", "Bx", "By", "Bz"], *rows]:
            is_header, repeated = time == "X_Value", [time] * len(gap)
            first = time if is_header or x_columns != "No" else ""
            lines.append([first, x, *repeated, y, *repeated, z] + ["Comment"] * is_header)
    content = "".join(delimiter.join(map(str, line)) + "\r\n" for line in lines)
    return content.replace(".", decimal_mark)


LVM_ROWS = [[index / 2, 10.5 + index, -20.25, 30.0] for index in range(6)]


@pytest.mark.parametrize("segments", [[LVM_ROWS], [LVM_ROWS[:2], LVM_ROWS[2:]]])
@pytest.mark.parametrize("style", ["\t.", "\t,", ",."])
@pytest.mark.parametrize("x_columns", ["One", "Multi", "No"])
def test_labview_files_are_read(read, x_columns, style, segments):
    expected = np.multiply(LVM_ROWS, [1, 0.1, 0.1, 0.1]).tolist()
    assert read(format_lvm(x_columns, *style, segments)) == expected


def test_labview_channels_with_different_clocks_are_rejected(read):
    with pytest.raises(DataError, match="time could be 'X_Value'"):
        read(format_lvm("Multi", "\t", ".", [LVM_ROWS], intervals=(0.5, 0.5, 1)))


def test_labview_unit_label_must_suit_the_quantity_or_be_replaced(read):
    content = format_lvm("One", "\t", ".", [LVM_ROWS]).replace("Gauss", "Volts")
    with pytest.raises(DataError, match="unit of field_x is 'Volts'"):
        read(content)
    assert read(content, units={"field": "mT"}) == LVM_ROWS


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(*[st.integers(-99_999, 99_999)] * 3), min_size=1, max_size=4),
    st.tuples(*[st.sampled_from(".,")] * 4),
    st.sampled_from(["\t", ";", ";\t", " "]),
)
def test_mixed_decimal_marks_are_never_misread(tmp_path_factory, fields, marks, delimiter):
    rows = [[index + 0.5, *np.divide(field, 1000)] for index, field in enumerate(fields)]
    cells = [[f"{row[i]:.3f}".replace(".", marks[i]) for i in range(4)] for row in rows]
    file = tmp_path_factory.getbasetemp() / "mixed.txt"
    file.write_text("\n".join(map(delimiter.join, cells)))
    try:
        assert np.column_stack(read_path(file)).tolist() == rows
    except DataError as error:
        assert len(set(marks)) == 2
        assert "mixed decimal marks" in str(error)


def test_dates_are_times(read):
    rows = read("time,x,y,z\n2027-01-01 00:00:00,1,2,3\n2027-01-01T01:00:01.5+01:00,4,5,6\n")
    assert rows[1][0] - rows[0][0] == 1.5


def test_a_long_file_is_exact_and_its_faults_are_placed(read):
    values = np.column_stack([np.arange(25_000), np.random.default_rng(0).normal(size=(25_000, 3))])
    np.savetxt(file := io.StringIO(), values, header="t x y z")
    assert len(file.getvalue()) > 2 * 1024**2
    assert read(file.getvalue()) == values.tolist()
    with pytest.raises(DataError, match="Line 25002: field_z is 'oops'"):
        read(file.getvalue() + "1e6 1 2 oops\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_file_longer_than_the_encoding_sample_is_decoded(read, monkeypatch, encoding):
    monkeypatch.setattr(formats, "SAMPLE_SIZE", 40)
    rows = "".join(f"{index},3000,0,0,µT\n" for index in range(20))
    assert read(f"t,x,y,z,unit\n{rows}".encode(encoding)) == [[i, 3, 0, 0] for i in range(20)]


def test_unit_column_is_checked_in_every_chunk(read, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_SIZE", 4096)
    rows = "".join(f"{index},1,2,3,G\n" for index in range(2000))
    with pytest.raises(DataError, match="in G by the file and in T elsewhere"):
        read(f"t,x,y,z,unit\n{rows}2000,1,2,3,T\n", units={"field": "G"})


@pytest.mark.parametrize(
    ("line_count", "reason"),
    [(1001, "no row of numbers up to line"), (200, "cells above the data")],
)
def test_preamble_past_a_limit_is_rejected(read, line_count, reason):
    with pytest.raises(DataError, match=reason):
        read(("abc," * 999 + "abc\n") * line_count + CLEAN)


def test_limits(read, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(formats.MAX_BYTES + 1)
    with pytest.raises(DataError, match="bytes; the limit is"):
        read_path(tmp_path / "huge.csv")
    with pytest.raises(DataError, match="in one line; the limit is 1,048,576"):
        read("1," * 2_000_000)
    with pytest.raises(DataError, match="columns; the limit is 1,000"):
        read(("1," * 2000 + "\n") * 4)
    monkeypatch.setattr(text, "MAX_ROWS", 2)
    with pytest.raises(DataError, match="rows or more; the limit is 2"):
        read(CLEAN)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(*[st.floats(-1e6, 1e6)] * 3), min_size=1, max_size=5),
    st.sampled_from([",.", ";,", ";.", "\t,", "\t.", " .", " ,"]),
    st.sampled_from(["", "A footer, which is read line by line\n"]),
)
def test_any_numbers_read_exactly(tmp_path_factory, fields, style, comment):
    rows = [[index + 0.5, *field] for index, field in enumerate(fields)]
    lines = [style[0].join(repr(value).replace(".", style[1]) for value in row) for row in rows]
    file = tmp_path_factory.getbasetemp() / "numbers.txt"
    file.write_text("\n".join([*lines, comment]))
    assert np.column_stack(read_path(file)).tolist() == rows


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text('\n\t ,;"#.-e1xT()', max_size=6))
def test_a_damaged_file_gives_a_path_or_our_own_error(tmp_path_factory, at, cut, junk):
    file = tmp_path_factory.getbasetemp() / "damaged.txt"
    file.write_text(CLEAN[:at] + junk + CLEAN[at + cut :])
    try:
        time, field = read_path(file)
    except HexapoleError as error:
        assert file.name in str(error)
    else:
        assert field.shape == (len(time), 3)
        assert np.isfinite(field).all()


def test_a_recording_needs_names_and_all_or_none_of_the_drive(tmp_path):
    file = tmp_path / "recording.csv"
    file.write_text("0,1,2,3,4,5,6,7\n1,1,2,3,4,5,6,7\n")
    with pytest.raises(DataError, match="no header"):
        Recording.read(file)
    recording = Recording.read(
        file, {"time": 0, "field": [1, 2, 3], "hall": [4, 5, 6]}, {"hall": "mV"}
    )
    assert recording.hall[0].tolist() == [0.004, 0.005, 0.006]
    assert recording.drive is None
    file.write_text("t,Hall (A),Hall (B),Hall (C),Bx,By,Bz,drive_a\n" + file.read_text())
    with pytest.raises(DataError, match="no column drive_b"):
        Recording.read(file)


def test_a_label_above_more_than_three_columns_is_not_guessed_at(tmp_path):
    file = tmp_path / "recording.csv"
    names = "t,Bx,By,Bz,hall_a,hall_b,hall_c,drive_a,drive_b,drive_c\n"
    rows = "0,1,2,3,4,5,6,7,8,9\n1,1,2,3,4,5,6,7,8,9\n"
    file.write_text(",Field (G),,,Hall (mV),,,,,\n" + names + rows)
    with pytest.raises(
        DataError, match=r"label .* names the unit mV, which may be that of drive_a"
    ):
        Recording.read(file)
    read = Recording.read(file, units={"drive": "V"})
    assert (read.field[0, 0], read.hall[0, 0], read.drive[0, 0]) == (0.1, 0.004, 7)
