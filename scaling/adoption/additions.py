"""What `poolcast init` adds to a configuration: a cluster, its place in a fleet, and the default cluster."""

from collections.abc import Callable
from typing import Any

import yaml

from catalog.errors import InputError
from scaling.adoption.yaml_edits import Keys, scalar, with_entry, with_item
from scaling.config.configuration import Configuration, parse_configuration
from scaling.config.files import YamlDocument, decode
from scaling.config.fleets import Fleet
from scaling.reports.phrases import listed


class Draft:
    """A configuration's text as it is added to. Each addition is read back, and must have changed nothing else."""

    def __init__(self, text: str, origin: str) -> None:
        self.text, self._origin = text, origin
        # What has been added, as sentences.
        self.changes: list[str] = []

    @property
    def configuration(self) -> Configuration:
        return parse_configuration(self._as_read(self.text), self._origin)

    def check(self) -> None:
        parse_configuration(self._as_read(self.text), f"{self._origin}, as it would be")

    def add_cluster(self, name: str, entry: str) -> None:
        before = self.configuration
        if name in before.clusters or name in before.fleets:
            kind = "cluster" if name in before.clusters else "fleet"
            raise InputError(f"{self._origin}: has another {kind} named {name}; give this one a name with --name")
        self._add_under("clusters", entry)
        self.changes.append(f"Added the cluster {name}, with dry_run on.")
        if len(before.clusters) == 1 and "default_cluster" not in before.model_fields_set:
            (first,) = before.clusters
            self._add_entry(
                (), f"# What a message or a command means if it names no cluster.\ndefault_cluster: {scalar(first)}"
            )
            self.changes.append(f"Messages and commands that name no cluster still mean {first}, by default_cluster.")

    def put_in_fleet(self, cluster: str, fleet: str, home: str | None) -> None:
        """A new fleet's home is `home`, or else the only other cluster that is in no fleet."""
        configuration = self.configuration
        present = configuration.fleet_of(cluster)
        if present:
            raise InputError(f"{self._origin}: {cluster} is in the fleet {present} already; a cluster has one fleet")
        if fleet in configuration.clusters:
            raise InputError(f"--fleet: {fleet} is a cluster's name; give the fleet a name of its own")
        if fleet in configuration.fleets:
            if home not in (None, configuration.fleets[fleet].home):
                raise InputError(f"--home: the home of {fleet} is {configuration.fleets[fleet].home}; edit the file")
            self._add_item(("fleets", fleet, "clusters"), cluster)
            self.changes.append(f"Put {cluster} in the fleet {fleet}.")
            return
        home = _home_of_new_fleet(configuration, cluster, home)
        members = list(dict.fromkeys((home, cluster)))
        self._add_under("fleets", _fleet_entry(fleet, members, home))
        self.changes.append(
            f"Made the fleet {fleet} of {listed(members)}, with its home in {home}. "
            "Only jobs that are submitted to the fleet change cluster."
        )

    def _add_under(self, key: str, entry: str) -> None:
        if key in self._data(self.text):
            self._add_entry((key,), entry)
        else:
            self._add_entry((), "\n  ".join([f"{key}:", *entry.splitlines()]))

    def _add_entry(self, keys: Keys, entry: str) -> None:
        wanted = self._data(self.text)
        _part(wanted, keys).update(yaml.safe_load(entry))
        self._accept(with_entry, keys, entry, wanted)

    def _add_item(self, keys: Keys, item: str) -> None:
        wanted = self._data(self.text)
        _part(wanted, keys).append(item)
        self._accept(with_item, keys, item, wanted)

    def _accept(self, edit: Callable[[str, Keys, str], str], keys: Keys, addition: str, wanted: Any) -> None:
        try:
            text = edit(self.text, keys, addition)
            if self._data(text) != wanted:
                raise InputError("that would change other parts of it too, as when an alias shares them")
        except (InputError, yaml.YAMLError) as error:
            why = error if isinstance(error, InputError) else "it has a byte-order mark after its first line"
            raise InputError(
                f"{self._origin}: nothing can be added to {'.'.join(keys) or 'the file'} safely: {why}. "
                "It is unchanged; `--output -` prints what to add by hand"
            ) from None
        self.text = text

    def _data(self, text: str) -> Any:
        return _unshared(YamlDocument(self._as_read(text), self._origin).data)

    def _as_read(self, text: str) -> str:
        """The text keeps its byte-order marks, which a reader drops."""
        return decode(text.encode(), self._origin)


def _home_of_new_fleet(configuration: Configuration, cluster: str, home: str | None) -> str:
    free = [name for name in configuration.clusters if not configuration.fleet_of(name)]
    if home is not None:
        if home not in free:
            raise InputError(f"--home: should be a cluster that is in no fleet: {', '.join(free)}")
        return home
    others = [name for name in free if name != cluster]
    if len(others) > 1:
        raise InputError(f"a new fleet needs --home, the cluster that has the jobs' data: one of {', '.join(free)}")
    return others[0] if others else cluster


def _fleet_entry(name: str, members: list[str], home: str) -> str:
    lines = [
        f"{scalar(name)}:",
        f"  clusters: [{', '.join(map(scalar, members))}]",
        "  # Where jobs' data is. Poolcast moves no data and no images.",
        f"  home: {scalar(home)}",
        "  # What starting a job in another cluster costs: dollars for each node, and time.",
        f"  # transfer_price: {Fleet.model_fields['transfer_price'].default:g}",
        f"  # transfer_time: {Fleet.model_fields['transfer_time'].default.total_seconds():g}s",
    ]
    return "\n".join(lines)


def _part(data: Any, keys: Keys) -> Any:
    for key in keys:
        data = data[key]
    return data


def _unshared(data: Any) -> Any:
    """A copy in which what an alias stands for is no longer the same object as its anchor."""
    if isinstance(data, dict):
        return {key: _unshared(value) for key, value in data.items()}
    return [_unshared(item) for item in data] if isinstance(data, list) else data
