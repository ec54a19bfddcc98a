"""A fleet's `multikueue:` block, which makes Poolcast the dispatcher of one MultiKueue manager."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from scaling.config.clusters import Cluster, Name, split_resource_id
from scaling.config.fields import Section, suggestion

_ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$")]


class MultiKueueSettings(Section):
    # The manager is a configured cluster, or an AKS cluster that Poolcast does not scale, or what a kubeconfig reaches.
    manager: Name | None = None
    resource_id: str | None = None
    kubeconfig: Path | None = None
    context: str | None = None
    # By cluster, the name of its MultiKueueCluster, where that is not the cluster's own.
    cluster_names: dict[Name, _ObjectName] = Field(default_factory=dict)

    def worker_name(self, cluster: str) -> str:
        return self.cluster_names.get(cluster, cluster)

    def address(self, clusters: Mapping[str, Cluster]) -> str:
        """Equal for two blocks that are known to mean one manager."""
        resource_id = clusters[self.manager].resource_id if self.manager else self.resource_id
        return resource_id.lower() if resource_id else f"{self.kubeconfig} {self.context}"

    def problem(self, clusters: Mapping[str, Cluster]) -> str | None:
        """What is wrong with the block, given the configured clusters."""
        if self.manager and self.manager not in clusters:
            return f"manager: {self.manager} is not configured{suggestion(self.manager, list(clusters))}"
        if self.manager and clusters[self.manager].kubernetes is None:
            return f"manager: {self.manager} has `kubernetes: false`, so its Workloads could not be read"
        for cluster in self.cluster_names:
            if cluster not in clusters:
                return f"cluster_names: {cluster} is not configured{suggestion(cluster, list(clusters))}"
        names = [self.worker_name(cluster) for cluster in clusters]
        for name in names:
            if names.count(name) > 1:
                return f"cluster_names: two clusters would both be the MultiKueueCluster {name}"
        return None

    @field_validator("resource_id")
    @classmethod
    def _is_a_clusters_id(cls, value: str | None) -> str | None:
        if value is not None:
            split_resource_id(value)
        return value

    @model_validator(mode="after")
    def _names_one_manager(self) -> Self:
        if sum(way is not None for way in (self.manager, self.resource_id, self.kubeconfig)) != 1:
            raise ValueError("should say where the manager is, by exactly one of manager, resource_id and kubeconfig")
        if self.context and not self.kubeconfig:
            raise ValueError("a context needs a kubeconfig to find it in")
        return self
