"""What `az aks nodepool list ` prints, or `az aks show`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, RootModel, model_validator

from catalog.errors import InputError
from catalog.sizes import Catalog
from scaling.aks.documents import PoolReading, read_pool
from scaling.config.fields import Count, Section, validated
from scaling.simulation.saved_output import read_saved_output

# Settings that are only compared with a template's, so any value will do.
_OTHER_SETTINGS = (
    *("enableEncryptionAtHost", "enableNodePublicIP", "enableUltraSSD", "nodePublicIPPrefixID", "podSubnetID"),
    *("podIPAllocationMode", "hostGroupID", "creationData", "messageOfTheDay", "spotMaxPrice", "upgradeSettings"),
    *("kubeletConfig", "linuxOSConfig", "localDNSProfile", "networkProfile", "securityProfile", "windowsProfile"),
)


class _ListedPool(Section):
    """The fields that are read, as the REST API spells them. The CLI's spelling differs in letter case."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, str_strip_whitespace=True)

    name: Annotated[str, Field(min_length=1)]
    id: str | None = None
    vm_size: str = Field(alias="vmSize")
    count: Count | None = None
    # Any mode but User is left alone, so a mistyped one would hide the pool.
    mode: Annotated[str, Field(pattern="^[A-Za-z]*$")] | None = None
    type: str | None = None
    tags: dict[str, str] | None = None
    status: dict[str, Any] | None = None
    zones: list[str] | None = Field(None, alias="availabilityZones")
    priority: str | None = Field(None, alias="scaleSetPriority")
    eviction_policy: str | None = Field(None, alias="scaleSetEvictionPolicy")
    autoscaled: bool | None = Field(None, alias="enableAutoScaling")
    min_count: Count | None = Field(None, alias="minCount")
    max_count: Count | None = Field(None, alias="maxCount")
    labels: dict[str, str] | None = Field(None, alias="nodeLabels")
    taints: list[str] | None = Field(None, alias="nodeTaints")
    max_pods: Count | None = Field(None, alias="maxPods")
    os_type: str | None = Field(None, alias="osType")
    os_sku: str | None = Field(None, alias="osSKU")
    os_disk: Count | None = Field(None, alias="osDiskSizeGB")
    os_disk_type: str | None = Field(None, alias="osDiskType")
    kubelet_disk: str | None = Field(None, alias="kubeletDiskType")
    subnet: str | None = Field(None, alias="vnetSubnetID")
    placement_group: str | None = Field(None, alias="proximityPlacementGroupID")
    fips: bool | None = Field(None, alias="enableFIPS")
    runtime: str | None = Field(None, alias="workloadRuntime")
    streaming: dict[str, Any] | None = Field(None, alias="artifactStreamingProfile")
    mig_profile: str | None = Field(None, alias="gpuInstanceProfile")
    gpu_profile: dict[str, Any] | None = Field(None, alias="gpuProfile")
    reservation: str | None = Field(None, alias="capacityReservationGroupID")
    state: str | None = Field(None, alias="provisioningState")
    power: dict[str, Any] | None = Field(None, alias="powerState")
    scale_down_mode: str | None = Field(None, alias="scaleDownMode")
    version: str | None = Field(None, alias="orchestratorVersion")
    current_version: str | None = Field(None, alias="currentOrchestratorVersion")

    @model_validator(mode="before")
    @classmethod
    def _as_the_api_spells_it(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        nested = data.get("properties")
        given = {key.lower(): value for key, value in (data | (nested if isinstance(nested, dict) else {})).items()}
        # The CLI's `type` is that of the resource, and the pool's own has another name.
        if "/" in str(given.get("type")):
            given["type"] = given.get("typepropertiestype")
        names = [field.alias or name for name, field in cls.model_fields.items()]
        return {name: given[name.lower()] for name in (*names, *_OTHER_SETTINGS) if name.lower() in given}


def read_pool_documents(path: Path) -> list[dict[str, Any]]:
    """Each pool's name and id beside its properties."""
    data = read_saved_output(path)
    if isinstance(data, dict):  # the REST API's list, `az aks nodepool show` or `az aks show`
        data = data.get("value", [data])
    if isinstance(data, list) and data and (pools := _pools_of_cluster(data[0])) is not None:
        if len(data) > 1:
            raise InputError(f"{path}: lists {len(data)} clusters; give what `az aks nodepool list` prints for one")
        data = pools
    return [pool.model_dump(by_alias=True) for pool in validated(RootModel[list[_ListedPool]], data, str(path)).root]


def read_location(path: Path) -> str | None:
    """The region, if the file is a whole cluster's."""
    data = read_saved_output(path)
    cluster = data[0] if isinstance(data, list) and data else data
    location = cluster.get("location") if isinstance(cluster, dict) else None
    return location if isinstance(location, str) else None


def _pools_of_cluster(cluster: Any) -> list[Any] | None:
    if not isinstance(cluster, dict):
        return None
    properties = cluster["properties"] if isinstance(cluster.get("properties"), dict) else cluster
    if not isinstance(pools := properties.get("agentPoolProfiles"), list):
        return None
    if not cluster.get("id"):
        return pools
    return [
        {"id": f"{cluster['id']}/agentPools/{pool.get('name')}"} | pool if isinstance(pool, dict) else pool
        for pool in pools
    ]


def read_pool_list(path: Path, catalog: Catalog) -> list[PoolReading]:
    return [read_pool(document["name"], document, catalog) for document in read_pool_documents(path)]
