"""The fields that Poolcast reads of ProvisioningRequests."""

from typing import Annotated

from pydantic import Field

from scaling.workloads.kubernetes.documents import Document, Named, Object, ObjectStatus, Strings
from scaling.workloads.kubernetes.mending import Text

# Kubernetes counts in 32 bits, but a custom resource's schema need not say so.
Count = Annotated[int, Field(ge=-(2**31), lt=2**31)]
# As many as a request's custom resource definition allows. A Workload's allows fewer.
MAX_POD_SETS = 32


class PodSet(Document):
    pod_template_ref: Named = Named()
    count: Count = 0


class RequestSpec(Document):
    provisioning_class_name: Text = ""
    pod_sets: tuple[PodSet, ...] = ()
    parameters: Strings


class ProvisioningRequest(Object):
    api_version: Text = "autoscaling.x-k8s.io/v1"
    spec: RequestSpec = Field(default_factory=lambda: RequestSpec(parameters={}))
    status: ObjectStatus = Field(default_factory=ObjectStatus)

    @property
    def workload_id(self) -> str | None:
        """The Kueue Workload that it was made for, if it was."""
        owner = self.metadata.owner
        return f"{self.metadata.namespace}/{owner.name}" if owner and owner.kind == "Workload" else None
