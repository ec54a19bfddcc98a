"""One cluster's AKS as a fleet's history has it: faults strike its calls, and the checks look on."""

from scaling.aks.api import AksError
from scaling.aks.failures import Failure
from tests.direct_aks import DirectAks
from tests.faults.promises import pool_of


class MemberAks(DirectAks):
    def __init__(self, history, resource_id):
        super().__init__(history.rig.aks, resource_id)
        self._history, self._cluster = history, resource_id.rpartition("/")[2]

    def _call(self, method, path, body=None, headers=None):
        history, call = self._history, super()._call
        if history.out.get(self._cluster) == "unreadable":
            raise AksError(503, Failure(code="ServiceUnavailable"))
        with history.around(f"AKS {method}", method != "GET"):
            if method != "PUT":
                return call(method, path, body, headers)
            turn, pool = history.turns[-1], pool_of(path)

            def write():
                before = self._count(pool)
                try:
                    call(method, path, body, headers)
                finally:
                    if self._count(pool) > before:
                        history.promises.check_purchase(turn, pool)

            history.write_now_or_late(write)
            return None

    def _count(self, pool):
        return self._aks.pool_properties(self._cluster)[pool]["count"]
