"""The configuration in Blob Storage. A broken one never replaces the last good one."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from catalog.errors import InputError
from scaling.config.configuration import Configuration, parse_configuration
from scaling.config.files import decode
from scaling.store import names
from scaling.store.formats import DamagedError, pack, unpack
from scaling.store.ports import Blobs, StorageError

logger = logging.getLogger(__name__)

_CHECKED_EVERY = timedelta(seconds=30)
_LAST_GOOD_BLOB = "last-good-configuration.json.gz"


class NoConfigurationError(Exception):
    """None that can be used has ever been published."""


class NotYetError(InputError):
    """The configuration is sound, but cannot be used until some jobs have ended."""


@dataclass(frozen=True, slots=True)
class Texts:
    configuration: str
    cloudinfo: str | None = None

    def parse(self) -> Configuration:
        return parse_configuration(self.configuration, names.CONFIG_BLOB, self.cloudinfo)


class Published:
    def __init__(self, blobs: Blobs, check: Callable[[Configuration], None], *, keeps_copy: bool) -> None:
        self._blobs, self._check, self._keeps_copy = blobs, check, keeps_copy
        self._checked_at: datetime | None = None
        self._versions: Mapping[str, str] | None = None
        self._configuration: Configuration | None = None
        # The good one whose copy is yet to be stored.
        self._uncopied: Texts | None = None
        # The published one, while it is refused only for the time being.
        self._postponed: tuple[Texts, Configuration] | None = None
        # What is wrong with the published file, while an earlier one is in use.
        self.problem: str | None = None

    def get(self, now: datetime) -> Configuration:
        if self._configuration is None or self._checked_at is None or abs(now - self._checked_at) >= _CHECKED_EVERY:
            versions = self._blobs.versions(names.CONFIG_CONTAINER)
            if versions != self._versions:
                self._configuration = self._load()
            elif self._postponed and self._accept(*self._postponed):
                self._configuration, self._postponed = self._postponed[1], None
            self._checked_at, self._versions = now, versions
            self._store_copy()
        if self._configuration is None:
            raise NoConfigurationError(self.problem)
        return self._configuration

    def _load(self) -> Configuration | None:
        self._postponed = None
        try:
            text = self._text(names.CONFIG_BLOB)
            if text is None:
                raise InputError(f"{names.CONFIG_CONTAINER}/{names.CONFIG_BLOB} is missing; upload it")
            texts = Texts(text, self._text(names.CLOUDINFO_BLOB))
            configuration = texts.parse()
        except InputError as error:
            self._refuse(error)
            return self._last_good()
        return configuration if self._accept(texts, configuration) else self._last_good()

    def _accept(self, texts: Texts, configuration: Configuration) -> bool:
        try:
            self._check(configuration)
        except InputError as error:
            self._postponed = (texts, configuration) if isinstance(error, NotYetError) else None
            self._refuse(error)
            return False
        self.problem = None
        self._uncopied = texts if self._keeps_copy else None
        return True

    def _refuse(self, error: InputError) -> None:
        self.problem = str(error)
        logger.error("The published configuration cannot be used: %r", self.problem)

    def _store_copy(self) -> None:
        if self._uncopied is None:
            return
        try:
            self._blobs.write(names.STATE_CONTAINER, _LAST_GOOD_BLOB, pack(self._uncopied))
        except StorageError as error:
            logger.error("The copy of the last good configuration will be stored later: %r", str(error))
        else:
            self._uncopied = None

    def _last_good(self) -> Configuration | None:
        """The stored copy, or else the one that this process holds."""
        if self._uncopied:
            return self._configuration
        data = self._blobs.read(names.STATE_CONTAINER, _LAST_GOOD_BLOB)
        try:
            return self._configuration if data is None else unpack(Texts, data, _LAST_GOOD_BLOB).parse()
        except (DamagedError, InputError):
            self.problem = f"{self.problem}; the stored copy of the last good one is damaged too"
            return self._configuration

    def _text(self, name: str) -> str | None:
        data = self._blobs.read(names.CONFIG_CONTAINER, name)
        return None if data is None else decode(data, name)
