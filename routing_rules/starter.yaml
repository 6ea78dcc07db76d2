# Rules for tokenthrift. Use them with `tokenthrift serve --rules THIS_FILE`.
# Saved edits apply at once; a bad one keeps the old rules, and `tokenthrift rules check` says why.
# Write only what you want to change. To try an example, remove the "# " from its lines.
version: 1

## observe, lossless, balanced, aggressive, or another rules file.
extends: balanced

## The tier for each class of task: lookup, format, summarize, chore, code, bugfix,
## architecture, debug, label, extract, translate, question and high_stakes.
# classes:
#   chore: sonnet

## The model behind each tier: haiku, sonnet and opus.
# tiers:
#   sonnet: claude-sonnet-5-5

## `overrides` lets a person choose the tier by typing +opus; turn it off if your users are
## strangers. `lower_effort` runs an easy turn at low effort when it stays for a warm cache.
# routing:
#   overrides: false
#   lower_effort: false

## Exceptions. The first rule whose conditions all hold wins. `tier` is exactly that tier, and
## `min_tier` is a floor. Neither goes above the model that the client asked for. `effort` lowers
## the turn's effort, alone or with either. The conditions are class, prompt, system, model,
## effort, tools, header, client, key, team, project, workload, min_tokens and max_tokens.
# rules:
#   - name: migrations
#     when:
#       class: [code, bugfix]
#       prompt: '\b(migration|schema change)s?\b'
#     tier: opus
#
#   - name: evaluations
#     when:
#       header: {x-team: 'eval*'}
#     tier: requested
#
#   - name: production-tools
#     when:
#       tools: ['mcp__prod__*', 'deploy_*']
#     min_tier: sonnet
#
#   - name: nightly-jobs
#     when:
#       model: opus
#       workload: 'nightly-*'
#     effort: low

## Requests with the tier that each should get. `tokenthrift rules check` runs them.
# examples:
#   - prompt: what does this function return?
#     headers: {x-team: evals}
#     tier: opus
#     rule: evaluations

## What to spend on keeping a conversation's cache alive through one pause.
# cache:
#   keepalive:
#     max_usd: 1.0

## Repeat a tenth of requests on cheaper models, and adopt those that do as well.
# shadow:
#   share: 0.1
#   max_usd_a_day: 5
#   promote: true

## The format of each tool's JSON results: auto, json, toon or keep.
## File, shell and edit tools are kept as they are unless you name them.
# formats:
#   tools:
#     'mcp__billing__*': keep

## Other providers' model names, and the tier that each stands for.
# aliases:
#   'gpt-*-mini': haiku

## Your own prices, in dollars per million tokens, and models that the catalogue lacks.
# models:
#   claude-opus-5-6:
#     prices: {input: 3.6, output: 18, cache_read: 0.18}
#   my-sonnet-deployment:
#     like: claude-sonnet-5-6

## Claude through a cloud, with `--upstream` to fall back on.
# providers:
#   bedrock:
#     region: us-east-1
#     api_key: {env: AWS_BEARER_TOKEN_BEDROCK}   # or credential_chain: true
# upstreams:
#   'claude-*': [bedrock, anthropic]
