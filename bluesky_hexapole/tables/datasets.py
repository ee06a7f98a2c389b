"""A table made of named arrays and their attributes, as binary formats and DataFrames have."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from .headers import MAX_ROWS, Attributes, Header, Table, build_keys, check_limit, split_unit
from .scaling import unpack_values

MAX_WIDTH = 64
_LABELS_KEY = r"(?i)(col|column|channel)?[_ ]?(s|names|labels|headers?)"


class Dataset(NamedTuple):
    paths: list[tuple[str, ...]]  # several if it has hard links
    values: Any  # an array, which may be lazy
    attributes: Mapping[str, Any] = {}


def open_datasets(datasets: list[Dataset], groups: Any = (), advice: str = "") -> Table:
    """Open `datasets` as one table. `groups` maps the path of a group to its attributes."""
    groups = {path: _to_attributes(attributes) for path, attributes in dict(groups).items()}
    for (path, *_), values, _ in datasets:  # scalars, short texts and units describe their group
        text_limit = MAX_ROWS if "unit" in path[-1].lower() else MAX_WIDTH
        if 0 < values.size <= (text_limit if values.dtype.kind in "OSU" else 1):
            groups.setdefault(path[:-1], {}).update(_to_attributes({path[-1]: values[()]}))
    arrays = [each for each in datasets if each.values.ndim in (1, 2)]
    is_only = sum(each.values.dtype.kind not in "OSU" for each in arrays) == 1
    columns = [column for each in arrays for column in _split_dataset(each, groups, is_only)]
    if wide := [header.title[:-2] for header, *_ in columns if header.title.endswith("/4")]:
        advice += f" {wide[0]!r} has 4 columns or more, so which three are a vector is unknown."

    def read_columns(numeric: dict[int, str], _: list[int]) -> tuple[dict[int, Any], Attributes]:
        shapes = {name: (columns[index][1],) for index, name in numeric.items()}
        check_limit(max(shapes.values())[0], MAX_ROWS, "rows")
        if len(set(shapes.values())) > 1 or (0,) in shapes.values():
            raise DataError(f"Its columns have the shapes {shapes}; give each one number a row.")
        selected = {index: columns[index] for index in numeric}
        return {i: unpack_values(h, array[key]) for i, (h, _, array, key) in selected.items()}, {}

    return Table([header for header, *_ in columns], read_columns, advice)


def _to_attributes(mapping: Mapping[str, Any]) -> Attributes:
    """Convert each value to the list of its distinct items, as text."""
    attributes = {}
    for key, value in mapping.items():
        items = np.ravel(np.asarray(value, object))
        texts = (x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in items)
        attributes[key] = list(dict.fromkeys(map(str.strip, texts)))
    return attributes


def _split_dataset(dataset: Dataset, groups: Any, is_only: bool) -> Iterator[tuple[Any, ...]]:
    """Yield the header, row count, array and selector of each column. A matrix has ``name/1``."""
    paths, values, shape = dataset.paths, dataset.values, dataset.values.shape
    name, parent = paths[0][-1], groups.get(paths[0][:-1], {})
    own = {key[len(name) :]: parent[key] for key in parent if key.startswith(f"{name}_")}
    own |= _to_attributes(dataset.attributes)
    ancestors = sorted({path[:end] for path in paths for end in range(len(path))}, key=len)
    scopes = [(("", *group)[-1], groups.get(group, {})) for group in reversed(ancestors)]
    parts: list[tuple[str, str, Any]]  # each column's suffix, label and selector
    if values.dtype.names:
        row_count, parts = shape[0], [(field, field, field) for field in values.dtype.names]
    elif len(shape) == 1 or (1 in shape and not is_only):
        row_count, parts = values.size, [("", "", ...)]
    else:  # Column-major programs store N×3 as 3×N.
        is_transposed = shape[0] == 3 != shape[1] or shape[0] <= MAX_WIDTH < shape[1]
        is_transposed &= not (is_only and shape == (3, 4))
        row_count, width = shape[::-1] if is_transposed else shape
        texts = [",".join(v) for key, v in (parent | own).items() if re.fullmatch(_LABELS_KEY, key)]
        lists = [[""] * width, *(re.split(r"\s*[,;:\t]\s*|\s+(?![(\[])", text) for text in texts)]
        labels = [each for each in lists if len(each) == width][-1] if width <= MAX_WIDTH else []
        parts = [
            (str(i + 1), label, np.s_[i, :] if is_transposed else np.s_[:, i])
            for i, label in enumerate(labels)
        ]
    is_vector = len(parts) != 3 and name.lower() in ("field", "b", "h")
    for suffix, label, selector in parts:
        leaf = label or (suffix if len(parts) == 3 else "")  # only N×3 has the axes 1, 2 and 3
        aliases = [(*path, leaf) for path in paths if leaf] if suffix else paths
        endings = [alias[-count:] for alias in aliases for count in (1, 2, len(alias))]
        header = Header(
            title="/".join(filter(None, (*paths[0], suffix))),
            keys={key for ending in endings for key in build_keys(*ending)},
            scopes=[(label if split_unit(label)[1] else name, own), *scopes],
            is_positional=is_only and suffix.isdigit() and not (label or is_vector),
        )
        yield header, row_count, values, selector
