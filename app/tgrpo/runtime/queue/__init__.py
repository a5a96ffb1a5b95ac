"""Delivering jobs through Redis, with leases, rate limits and a shared cache. It knows nothing of what the jobs do.

Its invariants, each with the modules that keep it:
1. The coordinator's journal is the only durable state. Redis may lose anything at any time (wire).
2. A job is sent until it has a result or nobody waits for it, so it may run twice. The first result wins (dispatcher).
3. Only a job's latest delivery may start it, and not while another holds its lease (leases).
4. A report leaves Redis only after it is journalled. Until then, a finished job cannot start again (channel).
5. Every attempt counts as spend, once. A worker resends a report of spend until it is journalled (unconfirmed_spend).
6. A paid call is reserved in the budget before it starts. After Redis loses the totals, none starts until they have
   been recounted (budgets, recount).
7. Workers start a run's jobs and paid calls only while its coordinator is alive. Calls in flight finish (worker).
8. A job stays with the coordinator until a worker that can serve it has room, and the oldest goes first (routing).
9. All workers on one Redis share each endpoint's limit, and runs take turns for a worker's slots (limits, worker).
10. Redis holds only data, never code or API keys (wire, payloads).
11. A job fails only once no worker can serve it. One that fails by its own fault is set aside (failures, standings).
"""
