"""Table, Blob and Queue Storage. Keeps what `cycle` hands it, and knows nothing of AKS or schedulers.

The tables:

- `jobs` has live jobs' messages, fleets' assignments, and tombstones of ended jobs.
- `decisions`, `attempts`, `runs`, `samples` and `rejected` are the record, newest first. `decisions` has the trails of
  fleets' ended jobs too.
- `requests` has the flag that a cycle is requested, operators' commands, fleets' quotes and latest steps, the clusters'
  ledger of what they share (`controller/sharing.py`), and a backup of what nothing else could tell again.

The containers of blobs:

- `config` has the configuration, and `catalog` each cluster's refreshed sizes and prices.
- `state` has each cluster's state and forecasts, and the last good configuration.
- `answers` has what waiting submitters are told.
- `snapshots` has each acting decision's snapshot and policy, from which it can be planned again.

Every row and blob but the configuration carries a format version (`formats.py`). Older data is converted as it is read
(`migrations.py`), and newer data is refused, not overwritten. `tests/store/samples` holds a whole account as each
release wrote it, which a test opens.

No row or blob grows without a bound, and each bound is a constant beside the code that writes it. A row holds 1 MiB,
which `row_limits.py` checks before it is sent.
"""
