"""Open each supported format with its library. Nothing is unpickled, and no link is followed."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import h5py
import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from python_calamine import load_workbook

from ..arrays import split_quantity
from ..errors import DataError
from .columns import Request
from .datasets import Dataset, open_datasets
from .headers import MAX_ROWS, Table, check_limit, get_column_names, split_unit
from .labview import normalize_lvm
from .text import SAMPLE_SIZE, open_text

MAX_BYTES = 2 * 1024**3
MAX_OBJECTS = 10_000
# Latin-1 accepts any bytes, so the ASCII characters of any other code page are still read.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def open_file(path: Path, request: Request, resources: ExitStack) -> Table:
    """Open `path` by its signature. Lazy arrays stay readable until `resources` is closed."""
    if h5py.is_hdf5(path):
        return _open_hdf5(resources.enter_context(h5py.File(path, "r")))
    check_limit(path.stat().st_size, MAX_BYTES, "bytes")
    with path.open("rb") as file:
        head = file.read(SAMPLE_SIZE) + file.readline(SAMPLE_SIZE)
    if head.startswith(b"\x93NUMPY"):
        return open_datasets([Dataset([("",)], np.load(path, mmap_mode="r"))])
    if head.startswith(b"PK\3\4"):
        members = (archive := resources.enter_context(ZipFile(path))).infolist()
        check_limit(sum(member.file_size for member in members), MAX_BYTES, "bytes unpacked")
        if not all(member.filename.endswith(".npy") for member in members):
            return _open_workbook(archive, request)
        return open_datasets(list(_flatten_variables(resources.enter_context(np.load(path)))))
    if head.startswith(b"MATLAB 5.0"):
        from scipy.io import loadmat, whosmat

        check_limit(sum(8 * np.prod(each[1]) for each in whosmat(path)), MAX_BYTES, "bytes")
        return open_datasets(list(_flatten_variables(loadmat(path, simplify_cells=True))))
    if head.startswith(b"TDSm"):
        return _open_tdms(path)
    if head.startswith(b"PAR1"):
        from pyarrow.parquet import read_metadata, read_schema

        check_limit(read_metadata(path).num_rows, MAX_ROWS, "rows")
        return open_named(pd.read_parquet(path), {f.name: f.metadata for f in read_schema(path)})
    head += b"\0" * (len(head) % 2)  # readline stops halfway through a UTF-16 line feed
    # Scoring one character leaves validity to decide; scored as prose, UTF-8 "−2" becomes cp1252.
    match = from_bytes(head, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS)[0]
    text = resources.enter_context(path.open(encoding=match.encoding, errors="replace"))
    is_labview = str(match).startswith("LabVIEW Meas")
    return open_text(io.StringIO(normalize_lvm(text.read())) if is_labview else text, request)


def open_named(table: Any, metadata: Mapping[str, Any] = {}) -> Table:
    """Open a DataFrame, a mapping or a structured array. `metadata` has attributes by column."""
    if isinstance(table, pd.DataFrame):
        if all(str(name).isdigit() for name in table):
            return open_datasets([Dataset([("",)], table.to_numpy())])
        table = table.reset_index() if table.index.name not in (None, *table) else table
    datasets = []
    for name in get_column_names(table):
        values, unit = split_quantity(table[name], split_unit(str(name))[1])
        units = unit or getattr(table[name], "attrs", {}).get("units")
        attributes = {key.decode(): value for key, value in (metadata.get(name) or {}).items()}
        attributes[" units"] = (units.get(name) if isinstance(units, Mapping) else units) or ""
        datasets.append(Dataset([(str(name),)], values, attributes))
    return open_datasets(datasets)


def _flatten_variables(variables: Mapping[str, Any], *path: str) -> Iterator[Dataset]:
    for name, value in variables.items():
        if isinstance(value, dict):  # a MATLAB struct
            yield from _flatten_variables(value, *path, name)
        elif not name.startswith("__"):
            yield Dataset([(*path, name)], np.asarray(value))


def _open_workbook(archive: ZipFile, request: Request) -> Table:
    """Open the one sheet that has the columns, as text. The other sheets are comments below it."""
    with ZipFile(buffer := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            content = archive.read(name)
            for letters, row in re.findall(rb'<dimension ref="\w+:([A-Z]+)(\d+)', content):
                width = sum((code - 64) * 26**i for i, code in enumerate(letters[::-1]))
                check_limit(int(row) * width, 10 * MAX_ROWS, "cells in the used range of a sheet")
            # calamine reads an error value such as #N/A as an empty cell, so mark it as text.
            copy.writestr(name, content.replace(b' t="e"', b' t="str"'))
    book, texts, matches = load_workbook(io.BytesIO(buffer.getvalue())), {}, []
    for name in book.sheet_names:
        # pandas.read_excel omits load_merged_cells, which calamine warns about.
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
        cells = ([re.sub(r'[\s"]', " ", str(c)).removesuffix(".0") for c in row] for row in rows)
        texts[name] = text = "".join("\t".join(row) + "\n" for row in cells)
        with suppress(DataError):
            request.locate_columns(open_text(io.StringIO(text), request).headers)
            matches.append(name)
    if len(matches) > 1:
        raise DataError(f"The sheets {matches} all have the columns. Save one as its own file.")
    table = texts.pop(matches[0] if matches else max(texts, key=lambda name: len(texts[name])))
    notes = [f"# {line}\n" for text in texts.values() for line in text.splitlines()[:100]]
    return open_text(io.StringIO(table + "".join(notes)), request)


def _open_tdms(path: Path) -> Table:
    from nptdms import TdmsFile

    if (file := TdmsFile.read(path)).file_status.incomplete_final_segment:
        raise DataError("Its last TDMS segment is incomplete. Copy it again once it is closed.")
    datasets, clocks, groups = [], {}, {(each.name,): each.properties for each in file.groups()}
    for channel in (channel for group in file.groups() for channel in group.channels()):
        own = {key: value for key, value in channel.properties.items() if "NI_Scal" not in key}
        datasets.append(Dataset([(channel.group_name, channel.name)], channel[:], own))  # scaled
        if "wf_increment" in own:  # a waveform, whose time is implicit
            clock = own.get("wf_start_offset", 0), own["wf_increment"], len(channel)
            time, unit = clock[0] + clock[1] * np.arange(clock[2]), own.get("wf_xunit_string", "")
            clocks[clock] = Dataset([(channel.name, "wf_time")], time, {"units": unit})
    return open_datasets([*datasets, *clocks.values()], {(): file.properties, **groups})


def _open_hdf5(file: Any) -> Table:
    links: dict[str, Any] = {}

    def collect_link(name: str, link: Any) -> bool | None:
        links[name] = link
        return len(links) > MAX_OBJECTS or None  # any result but None ends the visit

    file.visititems_links(collect_link)
    check_limit(len(links), MAX_OBJECTS, "objects or more")
    groups: dict[Any, Any] = {(): dict(file.attrs)}
    datasets, advice = dict[Any, Dataset](), ""
    for name, link in links.items():
        item = file[name] if isinstance(link, h5py.HardLink) else None
        if isinstance(item, h5py.Group):
            groups[tuple(name.split("/"))] = dict(item.attrs)
        elif isinstance(item, h5py.Dataset) and not (item.is_virtual or item.external):
            dataset = datasets.setdefault(item, Dataset([], _load_matlab(item), dict(item.attrs)))
            dataset.paths.append(tuple(name.split("/")))
        elif not isinstance(link, h5py.SoftLink):
            advice = f" {name!r} is stored in another file, which is not followed."
    return open_datasets(list(datasets.values()), groups, advice)


def _load_matlab(dataset: Any) -> Any:
    """Undo MATLAB 7.3's text encoding, and its transposition where the shape does not show it."""
    if (kind := dataset.attrs.get("MATLAB_class")) is None or dataset.size > 10_000:
        return dataset
    return np.array("".join(map(chr, dataset[()].ravel()))) if kind == b"char" else dataset[()].T
