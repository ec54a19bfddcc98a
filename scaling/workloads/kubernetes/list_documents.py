"""What the API server wraps objects in: the pages of a list, and the events of a watch."""

from typing import Annotated, Generic, TypeVar

from pydantic import Field

from scaling.workloads.kubernetes.documents import Document, Object
from scaling.workloads.kubernetes.mending import OrMended, Text

Item = TypeVar("Item", bound=Object)


class Position(Document):
    next_page: str = Field("", alias="continue")
    resource_version: Text = ""


class Page(Document, Generic[Item]):
    # Neither has a default: a reply that is no list must not pass for an empty one.
    metadata: Position
    items: list[Annotated[Item, OrMended()]]


class Watched(Object):
    # An error's object is a Status, which has this.
    code: int = 0


class WatchEvent(Document):
    type: Text
    object: Annotated[Watched, OrMended()]


class Change(Document, Generic[Item]):
    object: Annotated[Item, OrMended()]


class Versioned(Document):
    """Any object, of which only the version is read. Its other fields may be past a limit."""

    metadata: Position
