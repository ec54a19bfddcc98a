"""Finding the real cause in an error from Azure, wherever in the reply it is."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class Cause(StrEnum):
    ZONE_FULL = "zone_full"
    ZONE_OVERCONSTRAINED = "zone_overconstrained"
    PLACEMENT_FULL = "placement_full"
    PLACEMENT_OVERCONSTRAINED = "placement_overconstrained"
    NOT_OFFERED = "not_offered"
    SIZE_UNSUPPORTED = "size_unsupported"
    FAMILY_QUOTA = "family_quota"
    SPOT_QUOTA = "spot_quota"
    REGIONAL_QUOTA = "regional_quota"
    SUBNET_FULL = "subnet_full"
    # AKS makes no new pool of this Kubernetes version.
    VERSION_WITHDRAWN = "version_withdrawn"
    # A right is missing, on the cluster or on what a pool links to.
    FORBIDDEN = "forbidden"
    # A scale-up left its pool failed, with no error to read. The likeliest cause is a want of capacity.
    UNEXPLAINED = "unexplained"
    # Another operation has the pool. That says nothing about capacity.
    BUSY = "busy"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    code: str
    message: str = ""
    cause: Cause = Cause.UNKNOWN
    # The reply as it came, which for an unknown error is all that there is to go on.
    whole: str = ""


FORBIDDEN_CODES = ("LinkedAuthorizationFailed", "AuthorizationFailed")
WITHDRAWN_CODE = "AgentPoolK8sVersionNotSupported"
_QUOTA_CODES = ("ErrCode_InsufficientVCPUQuota", "InsufficientVCPUQuota", "QuotaExceeded")
_QUOTA_OR_BUSY = (*_QUOTA_CODES, "OperationNotAllowed")

# Codes, a pattern that the message must have, and the cause. The first match wins, so the specific come first.
_RULES: tuple[tuple[tuple[str, ...], str, Cause], ...] = (
    (("OverconstrainedZonalAllocationRequest",), "", Cause.ZONE_OVERCONSTRAINED),
    (("ZonalAllocationFailed",), "", Cause.ZONE_FULL),
    (("OverconstrainedAllocationRequest",), "", Cause.PLACEMENT_OVERCONSTRAINED),
    (("AllocationFailed",), "", Cause.PLACEMENT_FULL),
    (("SkuNotAvailable", "AvailabilityZoneNotSupported"), "", Cause.NOT_OFFERED),
    (("VMSizeNotSupported",), "", Cause.SIZE_UNSUPPORTED),
    (("BadRequest",), "is not supported for subscription|is not allowed in your subscription", Cause.SIZE_UNSUPPORTED),
    (_QUOTA_OR_BUSY, "low ?priority ?cores", Cause.SPOT_QUOTA),
    (_QUOTA_OR_BUSY, "total regional cores|left regional vcpu quota", Cause.REGIONAL_QUOTA),
    (_QUOTA_OR_BUSY, "family cores quota", Cause.FAMILY_QUOTA),
    (_QUOTA_CODES, "", Cause.FAMILY_QUOTA),
    (("SubnetIsFull", "InsufficientSubnetSize"), "", Cause.SUBNET_FULL),
    (("OperationNotAllowed",), "cores quota", Cause.FAMILY_QUOTA),
    ((WITHDRAWN_CODE,), "", Cause.VERSION_WITHDRAWN),
    (FORBIDDEN_CODES, "", Cause.FORBIDDEN),
    (("EtagMismatch", "AKSOperationPreempted"), "", Cause.BUSY),
    (("OperationNotAllowed",), "in.progress|another|ongoing|busy", Cause.BUSY),
)
_CODE_IN_TEXT = re.compile(r"""code\\?["']?\s*[:=]\s*\\?["']?(\w+)""", re.IGNORECASE)


def codes_of(*causes: Cause) -> set[str]:
    return {code for codes, _, cause in _RULES if cause in causes for code in codes}


def read_failure(reply: Any) -> Failure:
    """From a reply's text, or from an error that is decoded already."""
    whole = reply if isinstance(reply, str) else json.dumps(reply)
    try:
        document = json.loads(whole)
    except ValueError:
        document = None
    errors = list(_errors(document)) or [{"message": whole}]
    message = " ".join(dict.fromkeys(str(error["message"]) for error in errors if error.get("message")))
    stated = [str(error[key]) for error in errors for key in ("code", "subcode") if error.get(key)]
    found = {code.lower() for code in (*stated, *_CODE_IN_TEXT.findall(message))}
    for codes, marker, cause in _RULES:
        for code in codes:
            if code.lower() in found and re.search(marker, message, re.IGNORECASE):
                return Failure(code=code, message=message, cause=cause, whole=whole)
    telling = [code for code in stated if code not in ("ResourceOperationFailure", "Unspecified")]
    return Failure(code=next(iter(telling or stated), "UnknownError"), message=message, whole=whole)


def _errors(document: Any) -> Iterator[dict[str, Any]]:
    if isinstance(document, list):
        for item in document:
            yield from _errors(item)
    elif isinstance(document, dict):
        if "code" in document or "message" in document:
            yield document
        for key in ("error", "details", "innererror"):
            yield from _errors(document.get(key))
