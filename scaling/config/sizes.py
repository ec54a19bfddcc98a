"""A VM size that the catalog lacks, as the user describes it."""

from typing import Annotated, Literal

from pydantic import Field

from catalog.prices import PriceSource
from catalog.sizes import VmSize
from scaling.config.fields import Amount, Count, PositiveCount, Section

SizeName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,80}$")]
_GiB = Annotated[Amount, Field(le=1e6)]


class Size(Section):
    cpus: PositiveCount
    memory_gib: Annotated[_GiB, Field(ge=1)]
    price_per_hour: Annotated[Amount, Field(gt=0)]
    # Left out, no spot pool of the size is made.
    spot_price_per_hour: Annotated[Amount, Field(gt=0)] | None = None
    gpus: Count = 0
    # Of each GPU.
    gpu_memory_gib: _GiB = 0
    temp_disk_gib: Count = 0
    architecture: Literal["amd64", "arm64"] = "amd64"
    zones: tuple[Annotated[int, Field(ge=1, le=9)], ...] = ()
    # Its quota's name in `az vm list-usage`.
    family: str = ""

    def named(self, name: str) -> VmSize:
        return VmSize(
            name=name,
            family=self.family,
            cpus=self.cpus,
            memory_mib=round(self.memory_gib * 1024),
            gpus=self.gpus,
            gpu_memory_mib=round(self.gpu_memory_gib * 1024),
            temp_disk_gib=self.temp_disk_gib,
            architecture=self.architecture,
            zones=tuple(map(str, self.zones)),
            price_per_hour=self.price_per_hour,
            spot_price_per_hour=self.spot_price_per_hour,
            price_source=PriceSource.OWN,
            spot_price_source=PriceSource.OWN,
        )
