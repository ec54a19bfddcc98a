"""How a cluster asks the dispatcher to take back a copy that it has admitted.

It must not evict the copy itself. Kueue would then delete the worker's Job before it has told the manager that the pods
have stopped, and the manager would wait for that for ever. So our check stays Ready, and only its message asks.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from scaling.workloads.kubernetes.kueue_documents import CheckState

RECALL = "to be taken back by the manager: "
# A request that finds the manager unreachable lapses, since the job goes on and its cluster may decide otherwise.
_LAPSES_AFTER = timedelta(minutes=5)


def why_recalled(our_states: Iterable[CheckState], now: datetime) -> str | None:
    for state in our_states:
        since = state.last_transition_time
        if state.state == "Ready" and state.message.startswith(RECALL) and since and now < since + _LAPSES_AFTER:
            return state.message.removeprefix(RECALL)
    return None
