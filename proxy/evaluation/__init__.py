"""Comparing a cheaper candidate with the requested model, on one workload. It does no I/O.

For each sampled request that `repeatable` allows, `candidates` gives the body to send, `answers`
reads the reply, `grading` grades it and `costs` prices it. A `Tally` sums the samples, `verdicts`
says what they show, and `drift` watches a candidate that has been adopted. For live traffic,
`sampling` picks the requests and `studies` keeps the results.
"""
