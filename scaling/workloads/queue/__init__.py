"""Jobs that submitters announce, and the answers to those who wait for one.

`messages` and `answers` are the contract. `fold` reads a job's messages and `standing` its answer, `answering` writes
answers, and `source` reports the jobs.

A fleet's jobs have one log, which its step reads through `inbox` and its clusters through `member_source`.
`whereabouts` says which of them has a job, and `reports` which log a report belongs in.
"""
