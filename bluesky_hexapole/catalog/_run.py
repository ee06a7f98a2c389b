"""A stored run, in the shape that databroker's `Broker` and `Header` expect of one."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import entry_points
from typing import Any

import numpy as np
import xarray
from event_model import EventModelError, Filler, unpack_event_page

from ..documents import name_foreign_column
from ..errors import DataError, StorageError
from ._values import stack_values

Documents = Iterator[tuple[str, Any]]


class NoSuchRunError(DataError, KeyError, IndexError):
    """Nothing answers to that name. It is also what code written for databroker catches."""

    __str__ = Exception.__str__


class Run(Mapping[str, "Stream"]):
    """A run's streams by name. `read` yields its documents: the kinds named, or all for None."""

    def __init__(self, read: Callable[[Container[str] | None], Documents]) -> None:
        self._read = read

    def documents(self, fill: bool = False) -> Documents:
        """Every document, as the RunEngine emitted it."""
        return self._read(None)

    def export_documents(self) -> Documents:
        """Yield the documents from which another catalogue can read all of the run's data."""
        return self.documents()

    @cached_property
    def start(self) -> Any:
        for _, start in self._read({"start"}):
            return start
        raise StorageError("A run's file has lost its start document; restore it from a copy.")

    @cached_property
    def _outline(self) -> list[tuple[str, Any]]:
        return list(self._read({"descriptor", "stop"}))

    @property
    def stop(self) -> Any:
        """Empty while the run goes on, and if its process was killed."""
        return next((doc for name, doc in self._outline if name == "stop"), {})

    @property
    def descriptors(self) -> list[Any]:
        return [doc for name, doc in self._outline if name == "descriptor"]

    @property
    def spec_names(self) -> set[str]:
        """The names of the specs that this run has on a Tiled server."""
        specs = self.start.get("tiled_specs") or ()
        return {"BlueskyRun", *(it["name"] if isinstance(it, Mapping) else it for it in specs)}

    @property
    def access_tags(self) -> set[str]:
        """The access tags that this run has on a Tiled server."""
        return set(self.start.get("tiled_access_tags") or ())

    @property
    def metadata(self) -> dict[str, Any]:
        return {"start": self.start, "stop": self.stop}

    @property
    def v2(self) -> Run:
        return self

    def external(self, stream: str, key: str) -> Any:
        """The values of a data key that a detector wrote to files of its own."""
        handlers = {
            entry.name: lambda *args, entry=entry, **kwargs: entry.load()(*args, **kwargs)
            for entry in entry_points(group="databroker.handlers")
        }
        try:
            with Filler(handlers, inplace=False) as filler:
                filled = (filler(name, doc) for name, doc in self.documents())
                return [event["data"][key] for _, event in events(filled, stream)]
        except (EventModelError, KeyError, OSError) as error:
            raise DataError(f"Cannot load {key!r} from the detector's files: {error!r}") from error

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(doc.get("name", "primary") for doc in self.descriptors))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Stream:
        descriptors = [doc for doc in self.descriptors if doc.get("name", "primary") == name]
        if not descriptors:
            raise NoSuchRunError(f"{self!r} has no stream {name!r}.")
        return Stream(self, name, descriptors)

    def __getattr__(self, name: str) -> Stream:
        if name.startswith("_") or name not in self:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        start = self.start
        return (
            f"<Scan {start.get('scan_id')}, {start.get('plan_name', 'unnamed')}, "
            f"uid {start['uid'][:8]}, streams {list(self)}>"
        )


class Stream:
    """One event stream of a run."""

    def __init__(self, run: Run, name: str, descriptors: list[Any]) -> None:
        self._run = run
        self.name = name
        self.descriptors = descriptors

    def read(self, variables: Iterable[str] | None = None) -> xarray.Dataset:
        """Return the data keys in `variables`, by default all, along the events' `time`.

        A data key named ``time`` is the variable ``data.time``, and is selected by either name.
        """
        data_keys = self.descriptors[0]["data_keys"]
        names = {key: name_foreign_column(key, {"time"}) for key in data_keys}
        keys = list(data_keys)
        if variables is not None:
            requested = set(variables)
            if unknown := requested - {*names, *names.values(), "time"}:
                raise NoSuchRunError(f"Stream {self.name!r} has no {sorted(unknown)}, only {keys}.")
            keys = [key for key in keys if key in requested or names[key] in requested]
        times = []
        values: dict[str, Any] = {key: [] for key in keys if not data_keys[key].get("external")}
        for _, event in events(self._run.documents(), self.name):
            times.append(event["time"])
            for key, column in values.items():
                column.append(event["data"][key])
        dataset = xarray.Dataset(coords={"time": np.array(times, float)})
        for key in keys:
            array = stack_values(
                values.pop(key) if key in values else self._run.external(self.name, key)
            )
            dims = ("time", *(f"{key}_dim_{axis}" for axis in range(1, array.ndim)))
            units = data_keys[key].get("units")
            dataset[names[key]] = dims, array, {"units": units} if units else {}
        return dataset

    def to_dask(self) -> xarray.Dataset:
        return self.read().chunk()

    def __getitem__(self, key: str) -> Any:
        # `Header.data` asks for stream["data"][key].
        return self if key == "data" else self.read([key])[key].to_numpy()


def events(documents: Iterable[tuple[str, Any]], stream: str) -> Iterator[tuple[Any, Any]]:
    """Each event of a stream with its descriptor, but for points that were taken again.

    On resuming, the RunEngine winds every stream's seq_num back to the last checkpoint. A point of
    the primary stream that repeats a number then replaces the earlier one. A monitor, a flyer or
    a block repeats a number with data that is new, so those are all kept.
    """
    descriptors = {}
    points = {}
    for name, doc in documents:
        if name == "descriptor" and doc.get("name", "primary") == stream:
            descriptors[doc["uid"]] = doc
        elif name in ("event", "event_page") and (about := descriptors.get(doc["descriptor"])):
            if is_point(name, about):
                points[doc["seq_num"]] = about, doc
                continue
            yield from points.values()
            points = {}
            for event in unpack_event_page(doc) if name == "event_page" else [doc]:
                yield about, event
    yield from points.values()


def is_point(name: str, descriptor: Any) -> bool:
    """Whether a document is a point of a stepped run, which a resumed plan may take again."""
    if name != "event" or descriptor.get("name", "primary") != "primary":
        return False
    keys = descriptor["data_keys"]
    prefixes = (key.removesuffix("hall_path") for key in keys if key.endswith("_hall_path"))
    return not any(f"{prefix}block" in keys and f"{prefix}rows" in keys for prefix in prefixes)
