"""A program written against a release can still import what it did then."""

import importlib

import pytest

from proxy._aliases import MOVED, RENAMED

RELEASED = """
access.settings ADMIN_TOKEN Access AccessError
bundles.reading read_bundle
capture.format Part
capture.parts Packer Parts
capture.transport Capture
cli main
cli.report command
demo DemoClock DemoError Stage Step cost_without_gateway staged workload
dialects Edge error_for
doctor.bench Bench
doctor.client Variables check_base_url check_tool_search
doctor.installation check_data_folder check_prices check_upstream
doctor.live live_findings
gateway Gateway bookkeeper
gateway.monitor Unmonitored
gateway.overloads REST_SECONDS
gateway.tenants Tenants
handoff.extraction extract
handoff.history Said Step events_in
handoff.markdown fitted to_markdown
http Headers Request Response Transport TransportError WholeResponse error_response
launch.addresses free_port is_gateway
launch.environment client_environment
launch.front front_for
ledger.books GROUPINGS MissTotal Selection
ledger.holdout Comparison Session
ledger.observation Debt Observation Parts ToolUse Work
ledger.period DAY HOUR Period timestamp
ledger.record CacheMiss CallRecord Decision LEVERS MissCause Option Usage
ledger.totals Totals
ledger.unsettled Unsettled
limits Timeouts
metrics.calls MAX_PROJECTS Metrics
page add_routes views
page.address Address
page.advice Evidence advise
page.charts SpendChart lever_bars
page.timeline CALLS_A_PAGE
planning.guard LOSS_REST_SECONDS REFUSAL_REST_SECONDS
planning.habits AGE_BUCKETS GAP_EDGES age_bucket gap_bucket
planning.lifetime KEEPALIVE_INTERVAL write_price
planning.trail COMPARED_ROUNDS
prompt oddities
prompt.oddities MAX_VALUES
prompt.prompt Prompt
prompt.reader LongReadError PromptReader
prompt.render as_keepalive
prompt.spans UnreadableError readable
replay.bodies request_body
replay.reading read_recordings
replay.recording Answer ClientCache Exchange Message Prompt Recording
replay.runner Client Played Result replay
reports.context ContextReport read_holdout
reports.display dollars share
reports.report ASSUMPTION Report
reports.wording LABELS figure
server.app Settings serving
server.loopback on_loopback
server.protection Protection
server.summed_series summed
simulator Assumptions Call Fault ParsedRequest Reply Simulator create_app default_responder
storage codec moving patience postgres rollups schema sqlite
storage.base RewriteRecord State StorageError UnreachableError
storage.opening memory_store open_books open_store
storage.spool Spool
storage.sqlite FILE_NAME
storage.store SqlStore
upstream.dispatch Dispatcher
upstream.eventstream EventStreamAsSse
upstream.fallback first_to_answer
upstream.relay HttpUpstream
upstream.translated.process QUIET
upstream.translated.reply ChatRequest ReplyWriter
"""


@pytest.mark.parametrize("line", RELEASED.strip().splitlines(), ids=lambda line: line.split()[0])
def test_a_released_import_works(line):
    module, *names = line.split()
    found = {}
    exec(f"from proxy.{module} import {', '.join(names)}", found)
    assert set(names) <= set(found)


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_old_path_gives_the_very_module_at_the_new_one(old, new):
    module = importlib.import_module(f"proxy.{old}")
    assert module is importlib.import_module(f"proxy.{new}")
    assert module.__spec__.name == f"proxy.{new}"


@pytest.mark.parametrize("path", RENAMED)
def test_an_old_name_is_the_new_object(path):
    module = importlib.import_module(f"proxy.{path}")
    assert all(getattr(module, old) is getattr(module, new) for old, new in RENAMED[path].items())


def test_a_path_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("proxy.replay.nothing")
