"""Azure on one machine: Azurite for storage, a simulated AKS endpoint, and a stand-in for the Functions host.

The real functions and the unmodified SDKs run against these over loopback. The deployed app loads none of it.

There are two simulated clouds. This one is faithful; replay's is fast, and a contract test holds it to this one.
`POOLCAST_ARM_ENDPOINT` and `POOLCAST_PRICES_ENDPOINT` are for the sandbox and the tests.
"""
