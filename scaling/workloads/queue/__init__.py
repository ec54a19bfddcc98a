"""Jobs that submitters announce, and the answers to those who wait for one.

`messages` and `answers` are the contract. `fold` reads a job's messages and `standing` its answer, `answering` writes
answers, and `source` reports the jobs.
"""
