"""Write a table of numbers with its units, so that the file appears whole or not at all."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import RefusedError

HDF5_SUFFIXES = (".h5", ".hdf5")


def check_destination(path: Path) -> None:
    """Refuse a name under which no file can be written."""
    if not path.parent.is_dir():
        raise RefusedError(f"There is no folder {path.parent} to write {path.name} in.")
    if path.is_dir():
        raise RefusedError(f"{path} is a folder. Give a file's name.")


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` if nothing goes wrong."""
    check_destination(path)
    with TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        yield (draft := Path(folder, path.name))
        draft.replace(path)


def title(name: str, unit: str | None) -> str:
    """A column's title in a text file."""
    return f"{name} [{unit}]" if unit else name


def write_hdf5(
    path: Path, columns: Mapping[str, Any], units: Mapping[str, str], metadata: Mapping[str, Any]
) -> None:
    """A dataset for each column, with `metadata` as the file's attributes."""
    import h5py

    with drafting(path) as draft, h5py.File(draft, "w", track_order=True) as file:
        file.attrs.update(metadata)
        for name, column in columns.items():
            file.create_dataset(name, data=column).attrs["units"] = units[name]


def write_text(
    path: Path, columns: Mapping[str, Any], head: str, delimiter: str = ",", titled: bool = True
) -> None:
    """`head`, then the columns' names if `titled`, then the rows with every digit."""
    import pyarrow.csv

    options = pyarrow.csv.WriteOptions(include_header=titled, delimiter=delimiter)
    with drafting(path) as draft, draft.open("wb") as file:
        file.write(head.encode())
        pyarrow.csv.write_csv(pyarrow.table(dict(columns)), file, options)
